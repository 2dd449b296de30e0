"""What each threshold would cost, and which one gives a wanted escape rate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.errors import EdgeError

CONFIDENCE = 0.95
_TABULATED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Scores(NamedTuple):
    """Each class's scores, ascending. An image with the verdict `error` has none: no threshold changes its fate."""

    good: NDArray[np.float64]
    defective: NDArray[np.float64]

    @classmethod
    def of(cls, scores: Sequence[float | None], defective: Sequence[bool]) -> "Scores":
        scored = [(score, bad) for score, bad in zip(scores, defective, strict=True) if score is not None]
        return cls(*(np.sort([float(score) for score, bad in scored if bad == wanted]) for wanted in (False, True)))

    def mistakes_at(self, thresholds: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Escapes and false rejects, when a part passes only below the threshold."""
        return np.searchsorted(self.defective, thresholds), len(self.good) - np.searchsorted(self.good, thresholds)


class Cost(msgspec.Struct, frozen=True):
    threshold: float
    escapes: int
    false_rejects: int


def costs_by_threshold(scores: Scores) -> list[Cost]:
    escapes, false_rejects = scores.mistakes_at(np.array(_TABULATED))
    return list(map(Cost, _TABULATED, escapes.tolist(), false_rejects.tolist()))


class ThresholdChoice(msgspec.Struct, frozen=True):
    wanted_escape_rate: float
    threshold: float | None
    """Between 0 and 1. None when no defective image has a score."""
    escapes: int
    defective: int
    false_rejects: int
    good: int
    escape_rate_bound: float
    """On new parts like these, the escape rate is below this with 95% confidence."""
    defective_needed: int
    """The fewest defective images that, all caught, would show the wanted rate with that confidence."""
    reached: bool
    """False when too many defective images score 0, and so pass at any threshold."""
    supported: bool
    """Whether there are `defective_needed` defective images."""

    def __str__(self) -> str:
        wanted = f"an escape rate of {100 * self.wanted_escape_rate:g}%"
        if self.threshold is None:
            return f"No threshold can be chosen for {wanted}: no defective image has a score."
        opening = f"For {wanted}, use" if self.reached else f"No threshold gives {wanted}; the nearest is"
        sentences = [
            f"{opening} threshold {self.threshold}: {self.escapes} of {self.defective} defective images pass "
            f"and {self.false_rejects} of {self.good} good ones fail.",
            f"On new parts the rate may be up to {self.escape_rate_bound:.2%} ({CONFIDENCE:.0%} confidence).",
        ]
        if not self.supported:
            sentences.append(
                f"There are too few defective images to support the wanted rate: it takes {self.defective_needed}."
            )
        return " ".join(sentences)


def threshold_for_escape_rate(
    scores: Sequence[float | None], defective: Sequence[bool], rate: float
) -> ThresholdChoice:
    """The threshold with the fewest false rejects that lets at most `rate` of these defective images pass.

    `scores` and `defective` have one entry per image. `str()` of the result explains it to the user.
    """
    if not 0 < rate < 1:
        raise EdgeError(f"the escape rate is {rate}; it must be between 0 and 1, such as 0.01 for 1%")
    ranked = Scores.of(scores, defective)
    count = len(ranked.defective)
    allowed = min(math.floor(round(rate * count, 9)), count - 1)
    threshold, escapes, false_rejects = None, 0, 0
    if count:
        # An escape is worth allowing only where it spares a good part.
        highest_spared = ranked.good[ranked.good < ranked.defective[allowed]].max(initial=-1)
        threshold = _just_below(ranked.defective[ranked.defective > highest_spared][0], np.concatenate(ranked))
        escapes, false_rejects = (int(counts[0]) for counts in ranked.mistakes_at(np.array([threshold])))
    needed = math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-rate))
    return ThresholdChoice(
        wanted_escape_rate=rate,
        threshold=threshold,
        escapes=escapes,
        defective=count,
        false_rejects=false_rejects,
        good=len(ranked.good),
        escape_rate_bound=rate_bound(escapes, count),
        defective_needed=needed,
        reached=escapes <= allowed,
        supported=count >= needed,
    )


def rate_bound(events: int, trials: int) -> float:
    """The one-sided Clopper-Pearson upper bound: the rate at which so few events have a chance of 5%."""
    seen = np.arange(events + 1)
    log_ways = np.append(0, np.cumsum(np.log((trials - seen[:-1]) / seen[1:])))
    low, high = 0.0, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        chance = np.exp(log_ways + seen * math.log(rate) + (trials - seen) * math.log1p(-rate)).sum()
        low, high = (rate, high) if chance > 1 - CONFIDENCE else (low, rate)
    return high


def _just_below(score: float, others: NDArray[np.float64]) -> float:
    """Halfway down to the next score, so that rounding or another back end moves no image across it.

    Nothing is below 0, so there it is halfway up instead.
    """
    score = score or others[others > 0].min(initial=1)
    return round(float(score + others[others < score].max(initial=0)) / 2, 7)
