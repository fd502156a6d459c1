"""The two corrections of "Using an ontology of the human cardiovascular system to improve the
classification of histological images", for whichever organs an ontology describes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import histozoo

Array = NDArray[Any]
_OWN = Path(__file__).with_name("cardiovascular.ttl")


@dataclass
class _Asking:
    ontology: Path = _OWN

    def __post_init__(self) -> None:
        from histozoo_plugins.correctors.ontology import open_ontology

        self.known, self.notes_ = open_ontology(self.ontology), list[str]()

    def _terms(self, classes: tuple[str, ...]) -> dict[str, Any]:
        """For the classes that the ontology names."""
        terms = {name: term for name in classes if (term := self.known.term(name))}
        if unknown := [name for name in classes if name not in terms]:
            self.notes_.append(f"{self.known.name} does not name {_listed(unknown)}, which no rule touches.")
        if self.known.imports:
            self.notes_.append(f"{self.known.name} imports {_listed(self.known.imports)}, which is not read.")
        return terms

    def _refuse(self, classes: tuple[str, ...], what: str) -> histozoo.InputError:
        return histozoo.InputError(
            f"By {self.known.name}, none of the classes {_listed(classes)} is {what}. Name them as its "
            "skos:notation does, or pass your own: --option 'ontology-*:ontology=FILE.ttl'."
        )


@dataclass
class OrganRule(_Asking):
    vote: Literal["probability", "count"] = "probability"
    fallback: str | None = None
    """The class for blocks that are ruled out. None gives each its likeliest allowed class."""
    inferred: bool = True
    """If not, an organ holds only what is stated of it in so many words."""
    rival: float | None = 0.1
    """A field is left alone if this share of its organs' blocks is surely of an organ that is ruled out."""
    sure: float = 0.8
    close: float | None = 0.67
    """It is also left alone if such an organ has this share of the winner's summed probability."""

    def __post_init__(self) -> None:
        if not all(share is None or 0 < share <= 1 for share in (self.rival, self.sure, self.close)):
            raise ValueError("rival, sure and close must lie above 0 and up to 1.")
        self.details_: dict[str, list[str]] = {}
        super().__post_init__()

    def prepare(self, classes: tuple[str, ...]) -> None:
        terms = self._terms(classes)
        homes = [self.known.organs_of(terms[name]) if name in terms else [] for name in classes]
        organs = sorted({own[0] for own in homes if len(own) == 1})
        if not organs:
            raise self._refuse(classes, "part of one organ")
        for name in (name for name, own in zip(classes, homes, strict=True) if name in terms and not own):
            for (whole,) in self.known.ask("wholes", term=terms[name]):
                self.notes_.append(
                    f"by {self.known.name}, {name} is part of {self.known.label(whole)}, which is in no "
                    "organ, so it may lie anywhere."
                )
        self._organs = list(map(self.known.label, organs))
        self._tissues = [self.known.label(terms[name]) if name in terms else name for name in classes]
        # Both are (organs, classes): which classes speak for an organ, and which cannot be in its field.
        self._speaks = np.array([[own == [organ] for own in homes] for organ in organs])
        self._barred = np.array([[self._bars(host, own) for own in homes] for host in organs])
        self._fallback = None
        if self.fallback is not None:
            wanted = self.known.term(self.fallback)
            named = [name for name in classes if self.fallback == name or terms.get(name, 0) == wanted]
            if not named:
                raise histozoo.InputError(f"The fallback {self.fallback!r} is none of {_listed(classes)}.")
            self._fallback = classes.index(named[0])

    def correct(self, field: histozoo.Predictions) -> histozoo.Predictions:
        codes, chances = field.codes, field.probabilities
        if not self._speaks[:, codes].any():
            return field
        if (organ := self._organ(codes, chances)) is None:
            self.details_ = {"left_alone": [*self.details_.get("left_alone", []), *field.table["slide"][:1]]}
            self.notes_.append(
                "ontology-organ left some fields alone that seem to show two organs. See the row's page."
            )
            return field
        barred = self._barred[organ]
        kept = np.where(barred, 0, chances)
        if self._fallback is None:
            kept[~kept.any(axis=1)] = self._speaks[organ]
        else:
            kept[:, self._fallback] += chances[:, barred].sum(axis=1)
        wrong, predicted, reasons = barred[codes], field.predicted.copy(), field.reasons.copy()
        instead = kept[wrong].argmax(axis=1) if self._fallback is None else self._fallback
        predicted[wrong] = np.array(field.classes, dtype=object)[instead]
        why = [f"the field shows {self._organs[organ]}, which holds no {each}" for each in self._tissues]
        reasons[wrong] = np.array(why, dtype=object)[codes[wrong]]
        kept /= kept.sum(axis=1, keepdims=True)
        return replace(field, probabilities=kept, predicted=predicted, reasons=reasons)

    def _bars(self, host: Any, homes: list[Any]) -> bool:
        return bool(homes) and not any(self.known.holds(host, each, self.inferred) for each in homes)

    def _organ(self, codes: Array, chances: Array) -> int | None:
        """None if the vote is tied both ways, or if there may well be two."""
        shows, evidence = self._speaks[:, codes], self._speaks @ chances.T  # (organs, blocks)
        counts, sums = shows.sum(axis=1), evidence.sum(axis=1).round(6)
        votes = list(zip(*((counts, sums) if self.vote == "count" else (sums, counts)), strict=True))
        if votes.count(max(votes)) > 1:
            return None
        organ = votes.index(max(votes))
        rivals = (self._speaks & self._barred[organ]).any(axis=1)
        surely = (shows & (evidence >= self.sure))[rivals].sum(axis=1).max(initial=0) / counts.sum()
        is_close = self.close and sums[rivals].max(initial=0) >= self.close * sums[organ]
        return None if is_close or (self.rival and surely >= self.rival) else organ


@dataclass
class LiningRule(_Asking):
    min_blocks: int = 10
    side: Literal["tissue", "light", "both"] = "tissue"
    connectivity: Literal[4, 8] = 4
    beside: str | None = None
    """Only tissues of this kind are lined."""

    def __post_init__(self) -> None:
        if self.min_blocks < 1:
            raise ValueError("min_blocks must be 1 or more.")
        super().__post_init__()
        self._kind = self.beside and self.known.term(self.beside)
        if self.beside and not self._kind:
            raise ValueError(f"{self.known.name} has no term {self.beside!r}.")

    def prepare(self, classes: tuple[str, ...], scored: tuple[str, ...]) -> list[str]:
        from histozoo_plugins.correctors.ontology import HZ

        known, terms = self.known, self._terms(classes)
        self._light = [name for name, term in terms.items() if known.is_a(term, HZ.Lumen)]
        if not self._light:
            raise self._refuse(classes, "a lumen")
        self._linings: dict[str, tuple[str, str]] = {}
        for name, term in terms.items():
            is_asked = name not in self._light and (not self._kind or known.is_a(term, self._kind))
            if is_asked and (lining := known.lining_of(term)):
                whole = " or ".join(map(known.label, known.organs_of(term) or [term]))
                why = f"{whole} is lined by {known.label(lining)}"
                self._linings[name] = known.class_for(lining, scored), why
        return sorted({name for name, _ in self._linings.values()})

    def correct(self, field: histozoo.Predictions) -> histozoo.Predictions:
        classes, codes, around = field.classes, field.codes, field.neighbours(self.connectivity)
        sizes = _region_sizes(np.isin(classes, self._light)[codes], around)
        is_lined = np.isin(classes, list(self._linings))[codes]
        tissue, direction = np.nonzero(is_lined[:, None] & (around >= 0) & (sizes[around] >= self.min_blocks))
        light = around[tissue, direction]
        chances, predicted, reasons = field.probabilities.copy(), field.predicted.copy(), field.reasons.copy()
        for side, changed in (("tissue", tissue), ("light", light)):
            if self.side not in (side, "both"):
                continue
            for pair in np.unique(changed, return_index=True)[1].tolist():
                at, (name, why) = changed[pair], self._linings[classes[codes[tissue[pair]]]]
                predicted[at] = name
                reasons[at] = f"it borders a light region of {sizes[light[pair]]} blocks, and {why}"
                # The lining takes over the probability of the class that it replaces.
                taken, chances[at, codes[at]] = chances[at, codes[at]], 0
                chances[at, classes.index(name)] += taken
        return replace(field, probabilities=chances, predicted=predicted, reasons=reasons)


def _region_sizes(inside: Array, around: Array) -> Array:
    """For each block that is inside, how many are connected to it; 0 for the others."""
    from scipy.sparse import csgraph, csr_array

    joined = inside[:, None] & inside[around] & (around >= 0)
    starts = np.r_[0, joined.sum(axis=1).cumsum()]
    graph = csr_array((np.ones(starts[-1]), around[joined], starts), shape=(len(inside),) * 2)
    regions = csgraph.connected_components(graph, directed=False)[1]
    return np.bincount(regions)[regions] * inside


def _listed(names: Any) -> str:
    return ", ".join(names[:12]) + " and more" * (len(names) > 12)


@histozoo.hookimpl
def histozoo_correctors() -> list[histozoo.Corrector]:
    return [
        histozoo.Corrector(
            "ontology-organ", OrganRule, needs="slide", summary="Rules out what the field's organ cannot hold"
        ),
        histozoo.Corrector(
            "ontology-epithelium",
            LiningRule,
            needs=("slide", "x", "y"),
            summary="Finds the lining between a lumen and its organ's wall",
        ),
    ]
