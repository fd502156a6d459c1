"""Any labelled patches."""

import histozoo


@histozoo.hookimpl
def histozoo_suites() -> list[histozoo.Suite]:
    recipes = [histozoo.Recipe(backbone) for backbone in ("colour", "lbp", "resnet18", "resnet50")]
    return [histozoo.Suite("classify", recipes=recipes, summary="Your own labelled patches, from --data")]
