"""Training ResNet-18 at 224 px in batches of 32, beside a plain Lightning loop."""

from pathlib import Path

import pandas as pd
import pytest

import histozoo
from histozoo.engine import hardware

N_TRAIN, EPOCHS = 320, 4
CONTENDERS = {
    "finetune fp32": (f"finetune:epochs={EPOCHS}", "fp32"),
    "finetune bf16": (f"finetune:epochs={EPOCHS}", "bf16"),
    "last-stages fp32": ("last-stages:epochs=6", "fp32"),  # its default for 600 patches
    "last-stages bf16": ("last-stages:epochs=6", "bf16"),
}


@pytest.mark.parametrize("turn", range(3))
def test_images_a_second(data, process, figure, benchmark, turn):
    table = pd.read_csv(data / "pcam-1000.csv").sample(N_TRAIN + 8, random_state=turn)
    paths = [str(data / path) for path in table["path"]]
    table.assign(path=paths, split=["train"] * N_TRAIN + ["test"] * 8).to_csv("table.csv", index=False)

    def all_in_turn():
        plain = float(
            process(
                Path(__file__).with_name("plain_lightning.py"), "table.csv", EPOCHS, name="training: plain"
            )
        )
        figure("training: plain, images/s", plain)
        for name, (strategy, precision) in CONTENDERS.items():
            if precision == "bf16" and not hardware.cpu_has_bf16():
                continue
            words = [
                "run",
                "classify",
                "--data",
                "table.csv",
                "-b",
                "resnet18",
                "--device",
                "cpu",
                "--out",
                name,
            ]
            words += ["--strategy", f"{strategy},early_stop=false", "--precision", precision, "--no-baseline"]
            process("-m", "histozoo", *words, name=f"training: {name}")
            (result,) = histozoo.leaderboard(name).results.values()
            (record,) = result["fits"][0]["training"]
            rate = record["n_examples"] * record["max_epochs"] / record["seconds"]
            figure(f"training: {name}, images/s", rate)
            figure(f"training: {name}, times the plain loop", rate / plain)

    benchmark.pedantic(all_in_turn, rounds=1)
