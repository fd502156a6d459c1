"""The arguments of `run` on their way to a job, and what a job does before and after its work."""

import logging
import os
import pickle
import platform
import signal
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import cloudpickle

from histozoo.api.errors import InputError, describe
from histozoo.data.files import is_disk_full, write_bytes
from histozoo.engine import hardware
from histozoo.engine.threads import limit_threads
from histozoo.harness.asking import read_request
from histozoo.harness.cluster.queues import Variables, set_variables
from histozoo.harness.registry import INLINE, Registry
from histozoo.harness.request import Request

log = logging.getLogger("histozoo")
_ARGUMENTS = "arguments.pkl"


class WrongNode(InputError):
    """Another node may do."""


@dataclass(frozen=True)
class Order:
    folder: Path
    """This run's own, for logs and for what its jobs hand each other."""
    token: Path
    """A file in the cache, which is there while the run is waited for."""
    cwd: str
    path: list[str]
    codes: list[str | None]
    """The digests of the objects that were passed inline. A pickled copy would hash to others."""
    began: float


@dataclass(frozen=True)
class Answer:
    value: Any
    """Or the exception that ended the work."""
    said: list[tuple[int, str]]
    """What it logged, with the level."""


Work = Callable[[Request, Order], Any]


def place_order(given: Mapping[str, Any], request: Request, folder: Path, token: Path) -> Order:
    try:
        arguments = cloudpickle.dumps(dict(given))
    except Exception as error:  # pickling can fail in any way
        raise InputError(
            f"An object that was passed to run cannot be sent to a job ({describe(error)}). "
            "Put it in a file of plugins and pass that as plugin=, or run without an executor."
        ) from None
    write_bytes(folder / _ARGUMENTS, arguments)
    codes = [entry.code for entry in request.registry.entries if entry.package == INLINE]
    return Order(folder, token, os.getcwd(), list(sys.path), codes, round(time.time(), 3))


def serve(order: Order, work: Work, variables: Variables) -> Answer:
    """All that a job does. An exception that it lets through counts as its death."""
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, _stop)
    set_variables({**variables, "HISTOZOO_CACHE": str(order.token.parent)})
    limit_threads()
    os.chdir(order.cwd)
    sys.path[:] = order.path
    heard = BufferingHandler(sys.maxsize)
    heard.setLevel(logging.INFO)
    log.setLevel(logging.DEBUG)
    for handler in (heard, logging.StreamHandler()):
        log.addHandler(handler)
    log.debug("On %s.", node())
    try:
        request = _request(order)
        heard.flush()  # the submitter has read the request too, and said as much
        value = work(request, order)
    except Exception as error:
        if not (isinstance(error, InputError) or is_disk_full(error)):
            raise
        log.debug("Stopped.", exc_info=True)
        value = portable(error)
    return Answer(value, [(each.levelno, each.getMessage()) for each in heard.buffer])


def node() -> str:
    return f"{platform.node()} ({hardware.cpu_summary()}{', with a GPU' * bool(hardware.gpu_hint())})"


def portable(error: Exception) -> Exception:
    """A copy that is sure to reach the submitter, and reads the same."""
    try:
        if describe(copy := pickle.loads(pickle.dumps(error))) == describe(error):
            return copy
    except Exception:  # as where its class takes other arguments than it keeps
        log.debug("%s does not pickle.", type(error))
    base = InputError if isinstance(error, InputError) else Exception
    return type(type(error).__name__, (base,), {})(str(error))


def _stop(number: int, _: Any) -> None:
    """submitit ignores SIGTERM until the kill. Unwinding saves the features that are not yet written."""
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit(128 + number)


def _request(order: Order) -> Request:
    if not order.token.exists():
        raise WrongNode(
            f"{platform.node()} does not see the cache {order.token.parent}. "
            "Set HISTOZOO_CACHE to a folder that all nodes share."
        )
    request = read_request(pickle.loads((order.folder / _ARGUMENTS).read_bytes()))
    inline = [entry for entry in request.registry.entries if entry.package == INLINE]
    if [entry.code for entry in inline]:  # hashing imports all the code that they use
        _refuse_edits(order.began)
    named = {
        id(entry): replace(entry, hash_code=partial(str, code))
        for entry, code in zip(inline, order.codes, strict=True)
    }
    entries = [named.get(id(entry), entry) for entry in request.registry.entries]
    suite = replace(request.suite, entry=named.get(id(request.suite.entry), request.suite.entry))
    return replace(request, registry=Registry(entries, request.registry.problems), suite=suite)


def _refuse_edits(since: float) -> None:
    """New code must not fill the cache under the digest of the old."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and os.path.isfile(file) and since < os.path.getmtime(file) <= time.time():
            raise InputError(f"{file} was edited during the run. Run again.")
