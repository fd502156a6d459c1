"""`histozoo.audit`: what in a data set would flatter a model, or stop a run."""

from typing import Any


def audit(data: Any, **arguments: Any) -> Any:
    raise NotImplementedError
