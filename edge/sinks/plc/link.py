"""The station as a PLC sees it."""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from time import monotonic

from edge.config import Station
from edge.config.plc import Plc
from edge.sinks import CameraState, Part, Report, State
from edge.sinks.plc import modbus
from edge.sinks.plc.buffer import Buffer
from edge.sinks.plc.coding import Coder
from edge.sinks.plc.registers import (
    CAMERA_WORDS,
    CAMERAS_AT,
    CONTROL_AT,
    CONTROL_WORDS,
    MAX_DOUBLE_WORD,
    MAX_SIGNED_WORD,
    MAX_WORD,
    READ_WORDS,
    SLOT_WORDS,
    STATUS_WORDS,
    TICKET_ENDS_AT,
    VERDICT_AT,
    Control,
    Status,
    Words,
)
from edge.sinks.plc.requests import RecipeRequests

_BEAT_S = 0.1
_LOOP_SILENT_S = 1.0
_PLC_SILENT_S = 5.0
_LAST_CALL_S = 1.0
_REUSE_ALARM_S = 10.0
_SESSIONS_HONOURED = 8
"""Tickets run on when a camera's count starts again, so an acknowledgement that is on its way still holds."""


def _new_session() -> int:
    return 1 + secrets.randbelow(2**31 - 1)


class Link:
    """One lock covers each call, so a read sees one moment."""

    def __init__(self, station: Station, settings: Plc) -> None:
        self._sessions = deque([_new_session()], _SESSIONS_HONOURED)
        self._lost_before = 0
        self._words = Words(settings.word_order)
        self._buffer = Buffer(settings.buffer, settings.keep_s)
        self._cameras = list(station.cameras) if settings.cameras is None else settings.cameras
        self._coder = Coder(settings.id_from, self._cameras, settings.keep_s)
        self._requests = RecipeRequests(station.state_dir)
        self._control = Control()
        self._state: State | None = None
        self._recipes: dict[str | None, int] = {}
        self._last_number: int | None = None
        self._heartbeat = 0
        self._delivered_at = self._beat_at = -math.inf
        self._read_at = monotonic()
        self._was_read = False
        self._lock = threading.Lock()
        self._server = modbus.Server(settings.bind, settings.allow, self)
        self.address: str | None = str(self._server.address)

    def deliver(self, parts: Sequence[Part], state: State) -> Report:
        with self._lock:
            now = monotonic()
            if self._state and state.recounts != self._state.recounts:
                self._lost_before += self._lost_seen
                self._sessions.append(_new_session())
            self._state, self._delivered_at = state, now
            self._recipes = {name: number for name, number in state.recipe_numbers.items() if number <= MAX_WORD}
            if now >= self._beat_at + _BEAT_S:
                self._heartbeat, self._beat_at = self._heartbeat % MAX_SIGNED_WORD + 1, now
            for part in parts:
                # What came before the first part belongs to another session.
                self._buffer.lost += part.number - 1 - (self._last_number or part.number - 1)
                self._last_number = part.number
                add = self._buffer.add_old if part.result.backlog else self._buffer.add
                add(part.judged_at, self._coder.fields(part.result, self._recipes, now))
            self._buffer.expire(now)
            self._requests.proceed(self._recipes)
            return Report(self._alarms(now), self._counts())

    def read(self, address: int, count: int) -> list[int] | None:
        with self._lock:
            if CONTROL_AT <= address <= CONTROL_AT + CONTROL_WORDS - count:
                return self._words.of_control(self._control)[address - CONTROL_AT :][:count]
            if CAMERAS_AT <= address <= CAMERAS_AT + CAMERA_WORDS * (len(self._cameras) + 1) - count:
                return self._words.of_cameras(self._camera_states())[address - CAMERAS_AT :][:count]
            if (end := address + count) > READ_WORDS:
                return None
            now = self._read_at = monotonic()
            self._was_read = True
            self._buffer.expire(now)
            slots = self._buffer.slots(now)
            self._buffer.mark_read(math.ceil((end - STATUS_WORDS - VERDICT_AT) / SLOT_WORDS))
            return self._words.of_results(self._status(now, len(slots)), slots)[address:end]

    def write(self, address: int, words: Sequence[int]) -> bool:
        start, end = address - CONTROL_AT, address - CONTROL_AT + len(words)
        if start < 0 or end > CONTROL_WORDS:
            return False
        with self._lock:
            block = self._words.of_control(self._control)
            block[start:end] = words
            self._control = self._words.to_control(block)
            # A new session that is written alone must not revive the ticket beside it.
            if start <= TICKET_ENDS_AT < end and self._control.session in self._sessions:
                self._buffer.acknowledge(self._control.ticket)
            self._requests.want(self._control.recipe_request)
            if self._state:
                self._requests.proceed(self._recipes)
        return True

    def close(self) -> None:
        """A PLC that is reading gets a moment to collect the last results."""
        self._delivered_at = -math.inf
        until = monotonic() + _LAST_CALL_S
        while self._was_read and self._buffer and monotonic() < min(until, self._read_at + _LAST_CALL_S):
            time.sleep(0.01)
        self._server.close()

    @property
    def _active_recipe(self) -> int:
        return self._recipes.get(self._state.recipe, 0) if self._state else 0

    @property
    def _lost(self) -> int:
        """In this session, with those of the last that the PLC had not yet seen."""
        return (self._buffer.lost - self._lost_before) & MAX_DOUBLE_WORD

    @property
    def _lost_seen(self) -> int:
        return self._control.lost_seen if self._control.session == self._sessions[-1] else 0

    @property
    def _overrun(self) -> bool:
        return self._lost != self._lost_seen

    @property
    def _refusal(self) -> str | None:
        """A recipe that went live but could not be saved is not refused; the station has an alarm for that."""
        return None if self._requests.wanted == self._active_recipe else self._requests.refusal

    def _camera_states(self) -> list[CameraState]:
        """By number. Number 0 is the unlisted camera, if there is just one."""
        known, absent = self._state.cameras if self._state else {}, CameraState(up=False, count=0)
        unlisted = [state for name, state in known.items() if name not in self._cameras]
        return [unlisted[0] if len(unlisted) == 1 else absent, *(known.get(name, absent) for name in self._cameras)]

    def _status(self, now: float, valid: int) -> Status:
        state, requests = self._state, self._requests
        running = state is not None and state.ready and now < self._delivered_at + _LOOP_SILENT_S
        return Status(
            ready=running and not requests.busy and requests.wanted in (0, self._active_recipe),
            heartbeat=self._heartbeat,
            session=self._sessions[-1],
            valid=valid,
            waiting=len(self._buffer),
            first_ticket=self._buffer.first_ticket,
            overrun=self._overrun,
            alarm=bool(state and state.alarms),
            lost=self._lost,
            active_recipe=self._active_recipe,
            recipe_busy=requests.busy,
            refused_recipe=requests.wanted if self._refusal else 0,
        )

    def _alarms(self, now: float) -> dict[str, str]:
        alarms = {}
        if now > self._read_at + _PLC_SILENT_S:
            alarms["plc_silent"] = "The PLC is not reading results. Check its cable and its program."
        if self._overrun:
            alarms["plc_overrun"] = "The PLC did not collect some results in time. Those parts count as not passed."
        if refusal := self._refusal:
            alarms["plc_recipe"] = f"The PLC asked for recipe {self._requests.wanted}, but {refusal}."
        elif not self._requests.busy and (wanted := self._requests.wanted) not in (0, self._active_recipe):
            alarms["plc_recipe"] = f"The PLC asks for recipe {wanted}, but another is live, so it feeds no parts."
        if self._coder.is_ambiguous(now):
            alarms["plc_cameras"] = (
                "The PLC cannot tell two cameras apart, so their parts do not pass. List them in cameras, under [plc]."
            )
        if now < self._coder.reused_at + _REUSE_ALARM_S:
            alarms["plc_ids"] = "A camera has used one number for two parts, so the second did not pass at the PLC."
        return alarms

    def _counts(self) -> dict[str, int]:
        return {
            "acknowledged": self._buffer.acknowledged,
            "lost": self._buffer.lost,
            "without_id": self._coder.without_id,
            "connections_refused": self._server.refused,
        }
