"""Where and in what precision networks train. On a CPU it is found without importing torch."""

from dataclasses import dataclass

from histozoo.engine import hardware

# Raise it when the trainer would reach other weights from the same model, examples and schedule.
VERSION = 1


@dataclass(frozen=True)
class Setup:
    device: str
    precision: str
    gpu: str | None = None


def choose_setup(device: str, precision: str) -> Setup:
    precision = precision.replace("int8", "auto")  # that is for frozen networks
    if device == "cpu" or (device == "auto" and not hardware.gpu_hint()):
        device, gpu = "cpu", None
        native = ["bf16"] if hardware.cpu_has_bf16() else []
    else:
        from histozoo.engine import with_torch

        device = with_torch.choose_device(device)
        gpu = with_torch.gpu_name(device)
        # bf16 first, because it needs no loss scaling. Lightning scales fp16 losses on CUDA alone.
        native = [] if device == "mps" else sorted(with_torch.native_precisions(device))
    allowed = [*native, "fp32"]
    hardware.check_native(precision, allowed)
    return Setup(device, allowed[0] if precision == "auto" else precision, gpu)
