import histozoo


@histozoo.hookimpl
def histozoo_suites() -> list[histozoo.Suite]:
    return []
