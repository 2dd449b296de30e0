"""Knows what each frame was and who sent it when, and holds every report of a verdict against that."""

import itertools
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple

import msgspec

from rig.parts import Parts, Picture

_SCORE_ERROR = 2e-6
_LATEST_REPLY_S = 2.0
_LEAST_SEEN = 0.25
OWN_IDS = 2_000_000_000
"""Ids from here on are checked by the faults that use them."""


class Live(NamedTuple):
    """The recipe that must judge the frames which name none. A new object marks each change."""

    name: str | None = None
    """None while it is changing."""
    saved: bool = False


class Sent(msgspec.Struct, gc=False):
    picture: Picture
    recipe: str | Live
    at: float
    read_from: float
    """When its client began to read. Infinite for one that never does."""
    verdict: str | None = None
    reason: str | None = None


class Reply(msgspec.Struct, gc=False):
    """Not the station's own type, so that a fault in that cannot hide."""

    part_id: int | None
    verdict: str
    reason: str | None
    score: float | None
    recipe: str | None


class Testimony:
    """What a sink's far end was told."""

    def __init__(self, may_repeat: bool = False) -> None:
        self.may_repeat = may_repeat
        self.ids: dict[str, array[int]] = {verdict: array("q") for verdict in ("pass", "fail", "error")}

    def since(self, first_id: int) -> set[int]:
        return {number for ids in self.ids.values() for number in ids[-10_000:] if first_id <= number < OWN_IDS}


class Oracle:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.sent: dict[int, Sent] = {}
        self.live = Live("usual", saved=True)
        self.outages: list[tuple[float, float]] = []
        """From just before each end of the daemon until another was ready."""
        self.judged_at = -math.inf
        """When the frame was sent that last got pass or fail."""
        self.verdicts: Counter[str] = Counter()
        self.findings: defaultdict[str, list[str]] = defaultdict(list)
        self._ids, self._foreign_ids = itertools.count(1), itertools.count(OWN_IDS * 3 // 2)

    def find(self, check: str, detail: object) -> None:
        self.findings[check].append(str(detail))

    def foreign_id(self) -> int:
        return next(self._foreign_ids)

    def register(self, picture: Picture, recipe: str | None, read_from: float) -> int:
        number, now = next(self._ids), monotonic()
        self.sent[number] = Sent(picture, recipe or self.live, now, max(now, read_from))
        return number

    def hear(self, reply: Reply) -> Sent | None:
        if not (sent := self.sent.get(reply.part_id or 0)):
            self.find("unasked", reply)
            return None
        if sent.verdict:
            self.find("answered twice", reply)
        sent.verdict, sent.reason = reply.verdict, reply.reason
        self.verdicts[reply.verdict] += 1
        if reply.verdict != "error":
            self.judged_at = max(self.judged_at, sent.at)
            self._check_verdict(sent, reply)
        return sent

    def check_all_answered(self) -> int:
        """Returns how many requests went down with a daemon."""
        excused = 0
        for number, sent in self.sent.items():
            if sent.verdict or sent.read_from == math.inf:
                continue
            if any(sent.at < back and sent.read_from + _LATEST_REPLY_S > gone for gone, back in self.outages):
                excused += 1
            else:
                self.find("unanswered", f"part {number}, sent at {sent.at:.3f}")
        return excused

    def check_testimony(self, witness: str, testimony: Testimony) -> int:
        """Returns how many parts it heard of."""
        # A camera that is lost says so without an id.
        own = {
            verdict: [number for number in ids if number < OWN_IDS and (number or verdict != "error")]
            for verdict, ids in testimony.ids.items()
        }
        for verdict, ids in own.items():
            for number in ids:
                if verdict not in self._possible(self.sent.get(number)):
                    self.find(f"{witness} disagrees", f"it has {verdict} for part {number}")
        heard, told = len(set(itertools.chain(*own.values()))), sum(map(len, own.values()))
        if told > heard and not testimony.may_repeat:
            self.find(f"{witness} repeats", f"{told - heard} results")
        if heard < _LEAST_SEEN * len(self.sent):
            self.find(f"{witness} heard too little", f"{heard} of {len(self.sent)} parts")
        return heard

    def _possible(self, sent: Sent | None) -> Iterable[str]:
        if not sent:
            return ()
        if sent.verdict:
            return (sent.verdict,)
        return "error", self.parts.verdict(sent.picture, "usual"), self.parts.verdict(sent.picture, "strict")

    def _check_verdict(self, sent: Sent, reply: Reply) -> None:
        picture = sent.picture
        if reply.verdict != self.parts.verdict(picture, reply.recipe):
            self.find("false pass" if reply.verdict == "pass" else "false fail", f"a {picture.truth} part got {reply}")
        elif picture.score and abs((reply.score or 0) - picture.score) > _SCORE_ERROR:
            self.find("another frame's score", f"{reply} should have {picture.score}")
        # A frame may reach the station long after it was sent, so a change in between leaves its recipe open.
        wanted = sent.recipe if isinstance(sent.recipe, str) else sent.recipe is self.live and self.live.name
        if wanted and reply.recipe != wanted:
            self.find("wrong recipe", f"{reply} should have {wanted}")
