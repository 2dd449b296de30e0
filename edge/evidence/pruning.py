"""What a full store deletes first."""

from collections.abc import Mapping

_SHARES = {"pass": 0.05, "error": 0.05, "reject": 0.5, "verdicts": 0.4}
_MOST_FOR_DEFECTS = 0.85
"""The rest is there for the other kinds, so they need no defect's room."""
_LEAST_FOR_VERDICTS = 0.1
"""No image takes this room, so the latest verdicts outlast any burst."""
_OVERFULL = 1.1


def room_for_defects(sizes: Mapping[str, int], room: int, of_errors: float) -> float:
    """Their share, and what the others leave free. `of_errors` is the fraction of the verdicts that are errors.

    Errors always count as their share, whatever their images and verdicts take, so no flood of them makes it less.
    """
    others = sizes["verdicts"] * (1 - of_errors) + sizes.get("pass", 0) + _SHARES["error"] * room
    return min(max(room - others, _SHARES["reject"] * room), _MOST_FOR_DEFECTS * room)


def kinds_to_prune(
    sizes: Mapping[str, int], room: int, needed: int, for_defects: int, defects_room: float
) -> list[str]:
    """In the order to try them; none once `needed` bytes fit. No old defect has made way yet for `for_defects` of them.

    The kind that is furthest over its share comes first, but error frames that are over theirs come before all.
    Defects make way only for defects, unless the room has shrunk around them.
    """
    used, defects = sum(sizes.values()), sizes.get("reject", 0)
    fits, has_shrunk = used + needed <= room, defects > _MOST_FOR_DEFECTS * room
    if defects and for_defects > 0 and defects + for_defects > defects_room and not (fits and has_shrunk):
        return ["reject"]
    if fits:
        return []
    errors_first = sizes.get("error", 0) > _SHARES["error"] * room
    kinds = sorted(sizes, key=lambda kind: (errors_first and kind == "error", sizes[kind] / _SHARES[kind]))[::-1]
    if sizes["verdicts"] < _LEAST_FOR_VERDICTS * room:
        kinds.remove("verdicts")
    if not defects or used > _OVERFULL * room:
        return kinds
    kinds.remove("reject")
    return [*kinds, "reject"] if for_defects > 0 or has_shrunk else kinds


def rooms_for_images(sizes: Mapping[str, int], room: int, new_defects: int) -> tuple[int, int]:
    """How much one batch may bring in all, and how much of that is not of defects. No burst may empty the store."""
    before = sizes.get("reject", 0)
    left = room - max(before, min(before + new_defects, _MOST_FOR_DEFECTS * room))
    return int(room * _SHARES["reject"]), int(min(left / 2, left - _LEAST_FOR_VERDICTS * room))
