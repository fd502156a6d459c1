"""Named recipes. docs/presets.md has the figures that chose them."""

import histozoo

_QUICK = histozoo.Recipe("resnet18:stages=all,size_px=128")
_BEST = histozoo.Recipe(
    "resnet50:stages=1..3+facebook/dinov2-small:stages=7..9,pooling=cls-mean,size_px=140",
    transform="two-views",
    strategy="frozen:test_views=true",
    head="late-fusion",
)


@histozoo.hookimpl
def histozoo_presets() -> list[histozoo.Preset]:
    return [
        histozoo.Preset("quick", _QUICK, summary="A first answer in seconds"),
        histozoo.Preset("best", _BEST, summary="Inner stages of two networks, on two views"),
    ]
