"""What the studies' suites set for whichever strategy trains a network."""


def for_trained(options: str) -> list[str]:
    return [f"{name}:{options}" for name in ("finetune", "scratch", "last-stages", "head-only", "lora")]
