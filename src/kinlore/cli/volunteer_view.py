"""What a volunteer sees: each slot's progress and use, live on a terminal or else in lines."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from kinlore.base.errors import printable
from kinlore.base.formatting import count, duration
from kinlore.base.sizes import size
from kinlore.engines.volunteer import VolunteerConfig
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Failure
from kinlore.worker.attempt import HostAttempt
from kinlore.worker.supervisor import Listener, Worker

_LIVE_SECONDS, _LINE_SECONDS, _REPEAT_SECONDS = 0.5, 10.0, 600.0


def describe_config(config: VolunteerConfig) -> str:
    limits, cards = config.limits, ", ".join(f"{gpu.index} ({gpu.name})" for gpu in config.gpus)
    return (
        f"Lending to {config.url} at low priority. Slots: {config.slots}, cores: {limits.cpus:g}, "
        f"memory: {size(limits.memory)}, disk: {size(limits.disk)} in {config.folder}, "
        f"GPUs: {cards or 'none'}. Ctrl-C stops it."
    )


@contextmanager
def open_volunteer_view() -> Iterator["VolunteerView"]:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    if not console.is_terminal or console.is_dumb_terminal:
        yield VolunteerView(console, None)
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield VolunteerView(console, live)


class VolunteerView(Listener):
    def __init__(self, console: Console, live: Live | None) -> None:
        self._console, self._live = console, live
        self._shown_at = time.monotonic()
        self._reason: tuple[str | None, float] = (None, 0.0)

    def ended(self, assignment: HostAttempt, failure: Failure | None) -> None:
        used = assignment.evidence
        self._reason, outcome = (None, 0.0), f"accepted, {count(assignment.lease.conf.steps)} steps"
        if failure:
            cause = CAUSES.get(failure.cause, CAUSES["unknown"])
            advice = f" {cause.advice}" if cause.blame == "host" else ""
            outcome = f"{failure.cause}: {failure.message.strip().partition(chr(10))[0]}{advice}"
        use = _use(used.cpu_seconds, used.wall_seconds, used.peak_resident, used.peak_committed)
        self._say(f"{_title(assignment)}: {outcome} ({use})")

    def waiting(self, reason: str | None) -> None:
        said, when = self._reason
        if reason and (reason != said or time.monotonic() - when > _REPEAT_SECONDS):
            self._reason = reason, time.monotonic()
            self._say(f"Waiting. {reason}")

    def show(self, worker: Worker) -> None:
        if time.monotonic() - self._shown_at < (_LIVE_SECONDS if self._live else _LINE_SECONDS):
            return
        self._shown_at = time.monotonic()
        lines = [printable(_progress(each)) for _, each in sorted(worker.assignments.items())]
        if self._live:
            self._live.update(Text("\n".join(lines) or "Idle: no unit just now."), refresh=True)
        else:
            for line in lines:
                self._say(line)

    def _say(self, line: str) -> None:
        self._console.print(f"{time.strftime('%H:%M:%S')} {printable(line)}")


def _title(assignment: HostAttempt) -> str:
    attempt, conf = assignment.lease.attempt, assignment.lease.conf
    return f"slot {assignment.index}, attempt {attempt}: {conf.task.kind} for {conf.study[:60]}"


def _progress(assignment: HostAttempt) -> str:
    gauge = assignment.gauge
    if not assignment.is_running or gauge is None or not gauge.samples:
        return f"{_title(assignment)}: {'to be handed in' if assignment.ending else 'starting'}"
    done = assignment.slot.env_steps / (assignment.lease.conf.steps or 1)
    left = assignment.seconds_left
    now = gauge.samples[-1]
    use = _use(gauge.cpu_seconds, gauge.wall_seconds, now.resident, now.committed)
    use += "" if now.gpu_percent is None else f", GPU {now.gpu_percent}%"
    progress = f"{int(100 * done)}%" + (f", {duration(left)} left" if left else "")
    return f"{_title(assignment)}: {progress} ({use})"


def _use(cpu_seconds: float, wall_seconds: float, resident: int, committed: int) -> str:
    return (
        f"CPU {cpu_seconds:,.1f} s in {wall_seconds:,.1f} s, {size(resident)} resident, "
        f"{size(committed)} committed"
    )
