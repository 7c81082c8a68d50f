"""The BOINC client as an app sees it: files in the slot, and channels in shared memory."""

import contextlib
import html
import mmap
import os
import re
import sys
import time
from pathlib import Path

from kinlore.base.platform import windows

_CHANNEL_BYTES, _CHANNELS = 1024, 8
_CONTROL, _HEARTBEAT, _STATUS = 0, 4, 5
_SILENCE_SECONDS = 30.0


class Client:
    def __init__(self) -> None:
        self._facts = ""
        with contextlib.suppress(OSError):
            self._facts = Path("init_data.xml").read_text(errors="replace")
        self.earlier_cpu_seconds = float(self.fact("wu_cpu_time") or 0)
        self.suspended = self.wants_exit = False
        self._memory = _shared_memory(self.fact("comm_obj_name"))
        self._silence, self._polled_at = 0.0, time.monotonic()

    def fact(self, name: str) -> str:
        found = re.search(f"<{name}>([^<]*)</{name}>", self._facts)
        return html.unescape(found[1]).strip() if found else ""

    def poll(self) -> None:
        """Read its messages. A client that has died wants an exit too."""
        if self._memory is None:
            return
        message = self._receive(_CONTROL)
        self.suspended = "<suspend/>" in message or (self.suspended and "<resume/>" not in message)
        # A long gap means that the computer slept, and the client with it.
        now = time.monotonic()
        waited, self._polled_at = min(now - self._polled_at, 1.0), now
        self._silence = 0.0 if self._receive(_HEARTBEAT) else self._silence + waited
        gone = self._silence > _SILENCE_SECONDS or _has_ended(int(self.fact("client_pid") or 0))
        self.wants_exit |= gone or "<quit/>" in message or "<abort/>" in message

    def tell(
        self, cpu_seconds: float, checkpoint_seconds: float, fraction: float, *, replacing: bool
    ) -> None:
        """The times are this run's. Only a last word replaces a message that lies unread."""
        start, before = _STATUS * _CHANNEL_BYTES, self.earlier_cpu_seconds
        if self._memory is not None and (replacing or not self._memory[start]):
            self._memory[start] = 0
            text = (
                f"<current_cpu_time>{before + cpu_seconds:f}</current_cpu_time>\n"
                f"<checkpoint_cpu_time>{before + checkpoint_seconds:f}</checkpoint_cpu_time>\n"
                f"<fraction_done>{fraction:f}</fraction_done>\n\0"
            ).encode()
            self._memory[start + 1 : start + 1 + len(text)] = text
            self._memory[start] = 1

    def _receive(self, channel: int) -> str:
        start = channel * _CHANNEL_BYTES
        if self._memory is None or not self._memory[start]:
            return ""
        text = bytes(self._memory[start + 1 : start + _CHANNEL_BYTES]).partition(b"\0")[0]
        self._memory[start] = 0
        return text.decode(errors="replace")


def resolve(open_name: str) -> Path:
    """A slot holds a note of where each of its task's files really is."""
    with contextlib.suppress(OSError), Path(open_name).open("rb") as file:
        if link := re.match(rb"\s*<soft_link>(.+?)</soft_link>", file.read(4096)):
            return Path(os.fsdecode(link[1])).resolve()
    return Path(open_name).resolve()


def finish() -> None:
    Path("boinc_finish_called").write_text("0\n")


def come_back_later(seconds: int, reason: str) -> None:
    Path("boinc_temporary_exit").write_text(f"{seconds}\n{reason}\n")


def log(text: str) -> None:
    """The client sends this file to the server, but on Windows does not point stderr at it."""
    with Path("stderr.txt").open("a") as file:
        # It is pasted into the client's request as it is, so it must not look like XML.
        print(re.sub(r"[^ -~\n]|[<>&]", " ", text), file=file)


def _shared_memory(name: str) -> memoryview | None:
    """There is none if someone runs the app by hand."""
    size = _CHANNELS * _CHANNEL_BYTES
    if sys.platform == "win32":  # A client that is installed as a service uses the global name.
        names = (f"{scope}shm_{name}" for scope in ("Global\\", ""))
        return next(filter(None, (windows.open_shared_memory(each, size) for each in names)), None)
    with contextlib.suppress(OSError, ValueError), Path("boinc_mmap_file").open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), size))
    return None


def _has_ended(pid: int) -> bool:
    """On Windows, where this signal would kill, only the heartbeats tell."""
    try:
        if pid > 0 and sys.platform != "win32":
            os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
