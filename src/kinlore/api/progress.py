"""Follow running studies: feed a view and the TensorBoard logs, and print plain lines."""

import contextlib
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from kinlore.base.files import study_path
from kinlore.base.formatting import count, duration, number, percent
from kinlore.coordinator.reports.status import (
    GenerationRecord,
    Status,
    read_generations,
    read_status,
    steps_under_way,
)
from kinlore.coordinator.reports.tensorboard_log import TensorBoardLog
from kinlore.coordinator.store import corpus_store, unit_store
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace

_HEARTBEAT_SECONDS = 15.0
_EXTENDED_BY = {
    "env_steps": "A larger env_steps",
    "stop_at": "A stricter stop_at, or stop_at=null,",
    "max_seconds": "A larger max_seconds",
}
_ACTIVITIES = {
    "survey": "surveying random play",
    "learn": "learning",
    "screen": "evaluating",
    "merge": "merging",
    "evaluate": "evaluating",
    "rescore": "scoring the best agent",
    "score": "scoring the best agent",
    "confirm": "confirming the best agent's score",
}


@dataclass(frozen=True, slots=True)
class Progress:
    status: Status
    activity: str
    env_steps: int  # Including those of running units.
    steps_per_second: float
    seconds_left: float | None
    closed: Sequence[GenerationRecord]  # Since the last report.

    @property
    def pace(self) -> str:
        left = "" if self.seconds_left is None else f", {duration(self.seconds_left)} left"
        return f"{count(self.steps_per_second)} steps/s{left}"


class View(Protocol):
    def begin(self, status: Status, where: str) -> None: ...
    def show(self, studies: Sequence[Progress]) -> None: ...
    def warn(self, text: str) -> None: ...


class _Speeds:
    """Steps per second, apart for scouting, which is several times faster than learning."""

    def __init__(self, steps: int) -> None:
        self._steps, self._time, self._searching = steps, time.monotonic(), True
        self._totals = {True: (0, 0.0), False: (0, 0.0)}

    def note(self, steps: int, searching: bool) -> None:
        now = time.monotonic()
        if searching == self._searching:  # A span that holds both says nothing of either.
            taken, seconds = self._totals[searching]
            self._totals[searching] = (taken + steps - self._steps, seconds + now - self._time)
        self._steps, self._time, self._searching = steps, now, searching

    def rate(self, searching: bool) -> float:
        taken, seconds = self._totals[searching]
        return taken / seconds if taken > 0 and seconds else 0.0


class Monitor:
    def __init__(self, workspace: Workspace, ids: Sequence[int], where: str, view: View) -> None:
        self._workspace, self._view = workspace, view
        self._logs: dict[int, TensorBoardLog] = {}
        self._shown: dict[int, int] = {}  # The last generation of each study.
        self._statuses: dict[int, tuple[object, Status]] = {}  # With the rows that they are of.
        self._speeds: dict[int, _Speeds] = {}
        self._warned: set[str] = set()
        with workspace.database.reading() as connection:
            for study in (Study.by_id(workspace, connection, study_id) for study_id in ids):
                self._shown[study.id] = study.row.generation
                self._speeds[study.id] = _Speeds(study.row.env_steps)
                view.begin(read_status(study), where)

    def report(self) -> None:
        with self._workspace.database.reading() as connection:
            own = [Study.by_id(self._workspace, connection, study_id) for study_id in self._shown]
            studies = list(map(self._progress, own))
        for warning in (warning for study in studies for warning in study.status.warnings):
            if warning not in self._warned:
                self._warned.add(warning)
                self._view.warn(warning)
        self._view.show(studies)

    def _status_of(self, study: Study) -> Status:
        """Each result changes the study's row. A served study's hosts come and go without that."""
        row = dict(study.row._mapping) | {"seconds": None, "active_at": None}
        known_row, status = self._statuses.get(study.id, (None, None))
        if status is None or row != known_row or study.row.served:
            self._statuses[study.id] = row, (status := read_status(study))
        return status.model_copy(update={"seconds": round(study.row.seconds, 2)})

    def _log_of(self, study: Study) -> TensorBoardLog:
        if study.id not in self._logs:
            self._logs[study.id] = TensorBoardLog(study_path(self._workspace.logs, study.name))
        return self._logs[study.id]

    def _progress(self, study: Study) -> Progress:
        status, shown, log = self._status_of(study), self._shown[study.id], self._log_of(study)
        closed = read_generations(study, after=shown) if status.generation > shown else []
        self._shown[study.id] = status.generation
        if status.generation > log.written:
            log.add(read_generations(study, after=log.written))
        steps = status.env_steps + steps_under_way(study)
        searching = study.row.phase in ("survey", "scout", "verify")
        speeds = self._speeds[study.id]
        speeds.note(steps, searching)
        # Scouting ends when it succeeds, so the time left is known only once agents learn.
        rate = speeds.rate(searching) or speeds.rate(not searching)
        steady_rate = speeds.rate(searching=study.settings.only_scouts)
        left = max(0, status.budget - steps) / steady_rate if steady_rate else None
        left = None if status.problems else left  # It may solve them all at any moment.
        if status.max_seconds is not None:
            time_left = max(0.0, status.max_seconds - status.seconds)
            left = time_left if study.settings.open_budget else min(time_left, left or time_left)
        return Progress(status, _activity(study), steps, rate, left, closed)


def _activity(study: Study) -> str:
    if study.row.state != "running":
        return study.row.state
    if study.settings.designs:
        return "editing" if study.row.phase == "edit" else "checking that it replays"
    awaits_examples = study.row.asynchronous and study.row.phase == "learn" and not _learns(study)
    if study.row.phase in _ACTIVITIES and not awaits_examples:
        return _ACTIVITIES[study.row.phase]
    solved = corpus_store.solved_seeds(study)
    return f"scouting, {solved} seeds solved" if solved > 1 else "scouting"


def _learns(study: Study) -> bool:
    return unit_store.any_open(study, "learn") or not unit_store.any_open(study, "scout", "verify")


class PlainLines:
    """A line for each generation, and one now and then in between, on standard error."""

    def __init__(self, *, quiet: bool = False, named: bool = False) -> None:
        """`named` suits a server, whose studies begin and end while it goes on."""
        self._quiet, self._named = quiet, named
        self._printed_at = time.monotonic()

    def begin(self, status: Status, where: str) -> None:
        self._say(opening_line(status, where))

    def warn(self, text: str) -> None:
        _print(f"Warning: {text}")

    def show(self, studies: Sequence[Progress]) -> None:
        silent = time.monotonic() - self._printed_at >= _HEARTBEAT_SECONDS
        for study in studies:
            status = study.status
            prefix = f"{status.name}: " if len(studies) > 1 or self._named else ""
            pace = f", {study.pace}" if study.steps_per_second else ""
            for closed in study.closed:
                of_all = "" if status.problems else f"/{status.generations}"
                title = f"generation {closed.number}{of_all}"
                self._say(f"{prefix}{title}: {_describe_generation(closed)}{pace}")
            if self._named and status.state != "running":
                self._say(f"{prefix}{status.state}. {status.error or ''}".rstrip())
            if silent and not study.closed and status.state == "running":
                self._say(f"{prefix}{study.activity}: {count(study.env_steps)} steps, {study.pace}")

    def _say(self, line: str) -> None:
        self._printed_at = time.monotonic()
        if not self._quiet:
            _print(line)


def _describe_generation(generation: GenerationRecord) -> str:
    scalars, best = generation.scalars, ""
    if scalars.get("problems/total", 1) > 1 or scalars.get("problems/solved"):
        best = f"{scalars['problems/solved']:,.0f} of {scalars['problems/total']:,.0f} solved, "
    elif generation.best_agent:
        best = f"best return {number(scalars['best/return'])}, "
    elif "corpus/best_return" in scalars:
        best = f"best discovery {number(scalars['corpus/best_return'])}, "
    best += f"success {percent(scalars['best/success'])}, " if "best/success" in scalars else ""
    return f"{best}corpus {scalars['corpus/discoveries']:,.0f}, {count(generation.env_steps)} steps"


def _print(line: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or terminal must not end a study.
        print(line, file=sys.stderr, flush=True)


def opening_line(status: Status, where: str) -> str:
    if status.ended_by == "solved":
        return f"The study {status.name} is done already: every problem is solved."
    if status.ended_by:
        how = _EXTENDED_BY[status.ended_by]
        return f"The study {status.name} is done already. {how} extends it."
    verb = f"Resuming at {count(status.env_steps)} steps:" if status.env_steps else "Starting"
    length = f"{count(status.budget)} steps"
    if status.max_seconds is not None:
        length = f"at most {duration(status.max_seconds)}"
    until = "" if status.stop_at is None else f", or until it scores {status.stop_at:g}"
    return f"{verb} {status.name}, {status.env} for {length} on {where}{until}."
