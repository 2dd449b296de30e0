"""What a full store deletes first."""

from collections.abc import Mapping

_SHARES = {"pass": 0.05, "error": 0.05, "reject": 0.5, "verdicts": 0.4}
_MOST_FOR_DEFECTS = 0.85
"""The rest is there for the other kinds, so they need no defect's room."""
_OVERFULL = 1.1


def kinds_to_prune(
    before: Mapping[str, int], sizes: Mapping[str, int], room: int, needed: int, for_defects: int
) -> list[str]:
    """In the order to try them; none once `needed` bytes fit. `before` is the sizes before any went for this batch.

    The kind that is furthest over its share comes first, but error frames that are over theirs come before all.
    Defects make way only for defects, unless the room has shrunk around them.
    """
    used, defects = sum(sizes.values()), sizes.get("reject", 0)
    has_shrunk = before.get("reject", 0) > _MOST_FOR_DEFECTS * room or used > _OVERFULL * room
    if defects and not has_shrunk and defects + for_defects > _MOST_FOR_DEFECTS * room:
        return ["reject"]
    if used + needed <= room:
        return []
    defects_may_go = has_shrunk or before.get("reject", 0) - defects < for_defects
    kinds = [kind for kind in sizes if kind != "reject" or defects_may_go]
    errors_first = sizes.get("error", 0) > _SHARES["error"] * room
    return sorted(kinds, key=lambda kind: (errors_first and kind == "error", sizes[kind] / _SHARES[kind]))[::-1]


def rooms_for_images(sizes: Mapping[str, int], room: int) -> tuple[int, int]:
    """How much one batch may bring in all, and how much of that is not of defects. No burst may empty the store."""
    return int(room * _SHARES["reject"]), (room - sizes.get("reject", 0)) // 2
