"""Results and look-ups as the browser gets them."""

from typing import Any

from edge.result import Result
from edge.sinks.page.archive import Archive, Found
from edge.sinks.page.entries import VISIT_S, Entry
from edge.sinks.page.gallery import Gallery

Card = dict[str, Any]
_MATCHES, _BOXES = 12, 100
_SHOWN = "camera", "recipe", "bundle", "verdict", "reason", "message", "score", "label", "backlog"


class Cards:
    def __init__(self, archive: Archive, gallery: Gallery, pass_every: int) -> None:
        self._archive, self._gallery, self._pass_every = archive, gallery, pass_every

    def of(self, entry: Entry) -> Card:
        result, key = entry.result(), "{}/{!r}".format(*entry.key)
        image = f"picture/{key}/{entry.record if entry.has_stored_image else 0}"
        has_image = entry.has_stored_image or entry.key in self._gallery
        return {
            "key": key,
            "time": entry.time,
            "part_id": entry.part_id,  # as text, because JavaScript would round a long number
            "image": image if has_image else None,
            "no_image": None if has_image else self._why_no_image(entry, result),
            "criteria": entry.criteria,
            "detections": result.detections[:_BOXES],
            **{name: getattr(result, name) for name in _SHOWN},
        }

    def look_up(self, text: str) -> dict[str, Any]:
        """Only the id itself gives a verdict. Ids that are merely like it are offered as hints."""
        found = self._archive.find(text)
        if not found.entries and text != text.strip():  # a scanner's or a paste's stray space
            return self.look_up(text.strip())
        caution = None
        if found.gaps is None:
            cause = "The evidence store cannot be read" if self._archive.store else "The station keeps no evidence"
            caution = f"{cause}, so only recent parts were searched."
        return {
            "part_id": text,
            "parts": [self.of(entry) for entry in found.entries[:_MATCHES]],
            "counts": found.counts,
            "hints": [] if found.entries else self._archive.ids_like(text),
            "caution": caution,
            "gaps": _gaps_near(found),
        }

    def _why_no_image(self, entry: Entry, result: Result) -> str:
        if result.reason == "missing_frame":
            return "The camera sent no picture."
        if not self._archive.store:
            return "No picture: the station keeps no evidence, so only the latest parts have one."
        if result.verdict == "pass" and self._pass_every != 1:
            kept = f"that of one pass in {self._pass_every:,}" if self._pass_every else "none of passes"
            return f"No picture: the station keeps {kept}."
        if entry.record is None:
            return "No picture has reached the evidence store."
        return "No picture: it was deleted to make room, or could not be recorded."


def _gaps_near(found: Found) -> dict[str, float] | None:
    """The store's gaps that could hide a result of this part: any, if it has none."""
    gaps = found.gaps or []
    if times := [entry.time for entry in found.entries]:
        first, last = min(times) - VISIT_S, max(times) + VISIT_S
        gaps = [gap for gap in gaps if gap.since < last and first < gap.until]
    if not gaps:
        return None
    missing = sum(gap.parts or 0 for gap in gaps)
    return {"count": len(gaps), "parts": missing, "since": gaps[-1].since, "until": gaps[-1].until}
