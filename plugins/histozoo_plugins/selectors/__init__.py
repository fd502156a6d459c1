"""Heads that choose among the features, in front of another head: `l1-select+ecoc-svm`."""

from typing import Any

import histozoo


def l1_select(penalty: float | None = None) -> Any:
    if penalty is not None and not 0 < penalty < 1:
        raise ValueError("penalty must lie between 0 and 1.")
    from histozoo_plugins.selectors.sparse import L1Select

    return L1Select(penalty)


def pick_backbones(most: int = 3) -> Any:
    if most < 1:
        raise ValueError("most must be 1 or more.")
    from histozoo_plugins.selectors.backbones import PickBackbones

    return PickBackbones(most)


@histozoo.hookimpl
def histozoo_heads() -> list[histozoo.Head]:
    return [
        histozoo.Head("l1-select", l1_select, summary="Before a head: the features that an L1 SVM uses"),
        histozoo.Head("pick-backbones", pick_backbones, summary="Before a head: those of a+b+c that help"),
    ]
