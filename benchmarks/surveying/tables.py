"""A report as text: the rows with the widest gap first, then the targets."""

from collections.abc import Iterator, Sequence
from typing import get_args

from surveying.rows import Comparison, Goal, Report, Target

Table = list[list[str]]
"""The first row holds the headings."""


def duration(ms: float) -> str:
    return f"{ms / 1000:.3g} s" if ms >= 999.5 else f"{ms:.3g} ms"


def as_text(report: Report, markdown: bool = False) -> str:
    left_out = [f"{row.name}: left out, {row.skipped}" for row in report.rows if row.skipped]
    faults = [f"{row.name}: WRONG, {row.fault}" for row in report.rows if row.fault]
    lay_out = _markdown if markdown else _aligned
    sections = report.hardware, lay_out(_gaps(report)), "\n".join(left_out + faults), lay_out(_targets(report))
    return "\n\n".join(filter(None, sections))


def _gaps(report: Report) -> Table:
    def cells(name: str, found: Comparison) -> list[str]:
        tail = "" if found.p99_ms in (None, found.ours_ms) else duration(found.p99_ms or 0)
        ours = [duration(found.ours_ms), tail, str(found.samples)]
        return [
            f"{1 / found.gap:.2f}x faster" if found.kind == "peer" and found.gap < 1 else f"{found.gap:.2f}x",
            name,
            *ours,
            duration(found.theirs_ms),
            f"{found.kind}: {found.against}",
            found.note,
        ]

    timed = sorted(((row.name, row.comparison) for row in report.rows if row.comparison), key=lambda row: -row[1].gap)
    return [["Gap", "What", "edge", "p99", "Samples", "Other", "Which is", "Note"], *(cells(*row) for row in timed)]


def _targets(report: Report) -> Table:
    return [["Target", "Result", "Worst figure", "Limit", "Rows met", "Worst row"], *_target_rows(report)]


def _target_rows(report: Report) -> Iterator[list[str]]:
    found = [(row.name, target) for row in report.rows if row.comparison for target in row.comparison.targets]
    for goal in get_args(Goal):
        limits = dict.fromkeys((target.unit, target.limit) for _, target in found if target.goal == goal)
        if not limits:
            yield [goal, "not measured", "", "", "", ""]
        for limit in limits:
            rows = [(name, each) for name, each in found if (each.goal, each.unit, each.limit) == (goal, *limit)]
            yield _worst(rows)


def _worst(rows: Sequence[tuple[str, Target]]) -> list[str]:
    name, worst = (min if rows[0][1].bound == "at least" else max)(rows, key=lambda row: row[1].value)
    figures = f"{worst.value:.4g}{worst.unit}", f"{worst.bound} {worst.limit:g}"
    met = sum(target.met for _, target in rows)
    return [worst.goal, "met" if worst.met else "MISSED", *figures, f"{met} of {len(rows)}", name]


def _aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _markdown(table: Table) -> str:
    head, *rows = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([head, "|---" * len(table[0]) + "|", *rows])
