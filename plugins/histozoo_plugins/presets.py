"""Named recipes."""

import histozoo


@histozoo.hookimpl
def histozoo_presets() -> list[histozoo.Preset]:
    return [histozoo.Preset("quick", histozoo.Recipe("resnet18"), summary="A first answer in seconds")]
