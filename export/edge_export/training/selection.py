"""Which descriptors a model reads. Every rule sees the training images only."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from edge.features import NAMES
from edge_export.source import ExportError

_KEPT, _COMPONENTS = 10, 5
_MOST_CORRELATION, _SIGNIFICANCE = 0.9, 0.05
# Whitening can cancel drift across many descriptors. Ten must each be steady by themselves.
_LEAST_STABILITY, _LEAST_STABILITY_OF_TEN = 0.3, 0.75

Values = NDArray[np.float64]
Columns = NDArray[np.intp]


def select(rule: str | Sequence[str], views: NDArray[np.float32], defective: NDArray[np.bool_]) -> tuple[str, ...]:
    """`rule` is one of `SELECTIONS`, or names. `views` is images x views x all descriptors, as saved first."""
    values = views.astype(np.float64)
    if rule == "stable":
        columns = stable_under_drift(values, _LEAST_STABILITY)
    elif rule == "paper":
        columns = as_in_the_paper(values[:, 0], defective)
    elif rule == "stable-paper":
        steady = stable_under_drift(values, _LEAST_STABILITY_OF_TEN)
        columns = steady[as_in_the_paper(values[:, 0, steady], defective)]
    else:
        return NAMES if rule == "all" else tuple(rule)
    return tuple(NAMES[column] for column in sorted(columns))


def stable_under_drift(views: Values, least: float) -> Columns:
    """Those with `least` of their variance between parts, and not between views of one part; ten at the fewest."""
    columns = _varying(views[:, 0])
    stability = views.mean(1).var(0)[columns] / views.var((0, 1))[columns]
    return columns[np.argsort(-stability)[: max(_KEPT, (stability >= least).sum())]]


def as_in_the_paper(values: Values, defective: NDArray[np.bool_]) -> Columns:
    columns = _varying(values)
    standard = stats.zscore(values[:, columns])
    kept = _uncorrelated(standard, defective)
    chances = stats.false_discovery_control([_p_value(column, defective) for column in standard.T[kept]])
    # As the paper did, this keeps an insignificant one where it would otherwise be short of ten.
    kept = kept[np.argsort(chances, kind="stable")[: max(_KEPT, (chances < _SIGNIFICANCE).sum())]]
    loadings = np.linalg.svd(standard[:, kept], full_matrices=False).Vh[:_COMPONENTS]
    return columns[kept[np.argsort(-np.abs(loadings).sum(0))[:_KEPT]]]


def _varying(values: Values) -> Columns:
    columns = np.flatnonzero(np.ptp(values, axis=0))
    if not len(columns):
        raise ExportError("every training image has the same descriptors, so nothing tells the classes apart")
    return columns


def _uncorrelated(standard: Values, defective: NDArray[np.bool_]) -> Columns:
    """Of two that are correlated, the one nearer to the class stays."""
    correlation = np.abs(standard.T @ standard) / len(standard)
    kept: list[int] = []
    for column in np.argsort(-np.abs(defective @ standard)):
        if correlation[column, kept].max(initial=0) <= _MOST_CORRELATION:
            kept.append(column)
    return np.array(kept, np.intp)


def _p_value(values: Values, defective: NDArray[np.bool_]) -> float:
    """ANOVA where both classes look normal to Shapiro-Wilk, else Mann-Whitney."""
    groups = values[defective], values[~defective]
    normal = all(len(group) > 2 and np.ptp(group) and stats.shapiro(group).pvalue > _SIGNIFICANCE for group in groups)
    return float((stats.f_oneway if normal else stats.mannwhitneyu)(*groups).pvalue)
