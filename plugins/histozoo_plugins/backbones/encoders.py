import histozoo


@histozoo.hookimpl
def histozoo_backbones() -> list[histozoo.Backbone]:
    return []
