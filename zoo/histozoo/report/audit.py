"""What an audit found."""


class Audit:
    pass
