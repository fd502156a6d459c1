"""A majority vote of other rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

import histozoo


@dataclass
class Vote:
    soft: bool = False
    """Takes the class of the highest mean probability instead."""

    def combine(self, members: Sequence[histozoo.Predictions]) -> histozoo.Predictions:
        """A tie goes to the class of the earliest member among those who tied."""
        first, mean = members[0], np.mean([member.probabilities for member in members], axis=0)
        ballots = np.array([member.codes for member in members])
        agreeing = np.array([(ballots == own).sum(axis=0) for own in ballots])
        chosen = mean.argmax(axis=1) if self.soft else ballots[agreeing.argmax(axis=0), np.arange(len(mean))]
        return replace(first, probabilities=mean, predicted=np.array(first.classes, dtype=object)[chosen])


@histozoo.hookimpl
def histozoo_strategies() -> list[histozoo.Strategy]:
    summary = "The majority of the run's other rows; the first named breaks a tie"
    return [histozoo.Strategy("vote", Vote, needs="members", summary=summary)]
