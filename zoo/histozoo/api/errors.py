"""Errors that are the user's to mend, and the wording that they share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad data, names or options. The command line prints it without a traceback."""


class WeightsError(InputError):
    """A network's weights cannot be had, or do not fit it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "There are none."


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")


def some(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """The first few items, and a count of the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - most} more"] if len(texts) > most else []
    return separator.join(texts[:most] + rest)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def describe(error: BaseException) -> str:
    """An exception on one line. Ours explain themselves; another's type is half of its meaning."""
    if isinstance(error, InputError):
        return str(error)
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:300]}" if text else type(error).__name__
