"""What the survey reports: our time beside a peer's or a floor's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import msgspec

from edge.errors import EdgeError

Goal = Literal[
    "YOLOv5n against the official code",
    "A detector's time outside the engine",
    "The default classifier",
    "What the daemon adds",
    "The classifier through the socket",
    "--help",
]


class Wrong(Exception):
    """A result that is not the right one. Its row fails, however fast it was."""


class Missing(Exception):
    """Something that a row needs is not there. The row is left out, and says why."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Wrong(fault)


class Target(msgspec.Struct, frozen=True):
    goal: Goal
    value: float
    unit: str
    bound: Literal["at least", "at most"]
    limit: float

    @property
    def met(self) -> bool:
        return self.value >= self.limit if self.bound == "at least" else self.value <= self.limit


class Comparison(msgspec.Struct, omit_defaults=True):
    ours_ms: float
    theirs_ms: float
    kind: Literal["peer", "floor"]
    """A peer is what people would use instead. A floor is work that we cannot do without."""
    against: str
    samples: int
    p99_ms: float | None = None
    """Ours, where there are samples enough."""
    note: str = ""
    targets: list[Target] = []
    charted: bool = False

    @property
    def gap(self) -> float:
        return self.ours_ms / self.theirs_ms


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
    group: str
    name: str
    comparison: Comparison | None = None
    fault: str = ""
    skipped: str = ""


class Report(msgspec.Struct, frozen=True):
    hardware: str
    rows: list[Row]


Cases = Iterator[tuple[str, Callable[[], Comparison]]]
"""Each row's name, and what measures it. Listing them loads no model and starts nothing."""


def measured(group: str, name: str, measure: Callable[[], Comparison]) -> Row:
    try:
        return Row(group, name, measure())
    except Missing as reason:
        return Row(group, name, skipped=str(reason))
    except (Wrong, EdgeError) as fault:
        return Row(group, name, fault=str(fault))


def typical_rows(reports: Sequence[Report]) -> list[Row]:
    """Each row from the run in which its gap was the median one. A wrong result in any run stands."""
    runs: dict[str, list[Row]] = {}
    for row in (row for report in reports for row in report.rows):
        runs.setdefault(row.name, []).append(row)

    def typical(rows: list[Row]) -> Row:
        timed = sorted((row.comparison.gap, index) for index, row in enumerate(rows) if row.comparison)
        return next((row for row in rows if row.fault), rows[timed[len(timed) // 2][1] if timed else 0])

    return list(map(typical, runs.values()))
