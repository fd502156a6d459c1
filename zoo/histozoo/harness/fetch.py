def fetch() -> None:
    raise NotImplementedError
