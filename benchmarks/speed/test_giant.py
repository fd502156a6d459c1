"""A billion parameters, drawn at random: H-optimus-0's architecture through `embed`."""

import numpy as np
from PIL import Image

DRAW = """import timm, safetensors.torch as saved
model = timm.create_model("vit_giant_patch14_reg4_dinov2", img_size=224, init_values=0.1, num_classes=0)
saved.save_file(model.state_dict(), "giant.safetensors")"""


def test_a_billion_parameters(tmp_path, shared_cache, once, process, figure, forget):
    process("-c", DRAW)
    (tmp_path / "tiles").mkdir()
    for at, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(16, 224, 224, 3), dtype=np.uint8)
    ):
        Image.fromarray(pixels).save(f"tiles/{at}.png")
    words = ("-m", "histozoo", "embed", "tiles", "-b", "h-optimus-0:weights=giant.safetensors")
    once("giant: first run", process, *words, "--out", "first", name="giant: first run")
    process(*words, "--out", "again", name="giant: later run")
    figure(
        "giant: graph, GB", max(each.stat().st_size for each in shared_cache.glob("graphs/*/graph.bin")) / 1e9
    )
    forget("graphs")
    (tmp_path / "giant.safetensors").unlink()
