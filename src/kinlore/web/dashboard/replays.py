"""Animations, made by `kinlore watch` in a process of its own, since that runs the user's code."""

import tempfile
import threading
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kinlore.base.platform import child

_KEPT, _MOST_WAITING = 16, 16
_MOST_SECONDS, _RETRY_SECONDS = 90.0, 20.0
_PUBLIC_REASON = "The operator can see why with 'kinlore watch'."


@dataclass(eq=False)
class Replay:
    options: list[str]
    state: Literal["refused", "waiting", "recording", "ready", "failed"] = "waiting"
    since: float = field(default_factory=time.monotonic)  # When it came into that state.
    ahead: int = 0  # In the queue, when it was last asked for.
    gif: bytes = b""
    problem: str = ""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since


class Replays:
    """They are made one at a time, in the order asked for, and the latest are kept."""

    def __init__(self, workspace: Path, *, public: bool) -> None:
        self._workspace, self._public = workspace, public
        self._known: OrderedDict[object, Replay] = OrderedDict()
        self._queue: deque[Replay] = deque()  # Its first is being made.
        self._lock = threading.Lock()

    def request(self, study: str, option: str, identity: object) -> Replay:
        """Asking again for the same gives the same, or a new try if that failed a while ago."""
        key = option, identity
        with self._lock:
            replay = self._known.get(key)
            if replay is None or (replay.state == "failed" and replay.seconds > _RETRY_SECONDS):
                if len(self._queue) > _MOST_WAITING:
                    return Replay([], "refused")
                replay = self._known[key] = Replay([f"--study={study}", option])
                self._queue.append(replay)
                if len(self._queue) == 1:
                    threading.Thread(target=self._work, daemon=True).start()
            replay.ahead = self._queue.index(replay) if replay in self._queue else 0
            self._known.move_to_end(key)
            for old in [k for k, each in self._known.items() if each not in self._queue][:-_KEPT]:
                del self._known[old]
            return replay

    def _work(self) -> None:
        while True:
            replay = self._queue[0]
            replay.state, replay.since = "recording", time.monotonic()
            try:
                replay.gif, problem = self._record(replay.options)
            except OSError as error:
                problem = f"{error}."
            # The reason may quote the environment's arguments, folders or own errors.
            replay.problem = _PUBLIC_REASON if self._public else problem
            with self._lock:
                replay.since, replay.state = time.monotonic(), "ready" if replay.gif else "failed"
                self._queue.popleft()
                if not self._queue:
                    return

    def _record(self, options: list[str]) -> tuple[bytes, str]:
        with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
            file, log = Path(scratch, "replay.gif"), Path(scratch, "log.txt")
            words = ["watch", f"--workspace={self._workspace}", *options, f"--output={file}"]
            with log.open("wb") as errors:
                status = child.run("kinlore", words, errors, _MOST_SECONDS)
            if file.exists():
                return file.read_bytes(), ""
            lines = log.read_text(errors="replace").strip().splitlines()
            if lines and status > 0:
                return b"", lines[-1].removeprefix("Error: ")
            return b"", f"It took over {_MOST_SECONDS:g} seconds. 'kinlore watch' has no limit."
