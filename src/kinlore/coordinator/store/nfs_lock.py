"""Keep a workspace on a network file system to one machine at a time.

File locks cannot be trusted there, so each process keeps a marker fresh while it has the
workspace open. A batch job that is killed and queued again on another node then only has to wait.
"""

import contextlib
import secrets
import socket
import threading
from pathlib import Path

from kinlore.base.errors import InputError

_REFRESH_SECONDS = 10
STALE_SECONDS = 180  # Well above the minute for which NFS may cache a file's time.


class Tenancy:
    def __init__(self, folder: Path) -> None:
        machine = socket.gethostname()
        folder.mkdir(exist_ok=True)
        # The marker comes before the look, so two machines cannot both find the folder free.
        self._marker = folder / f"{machine}@{secrets.token_hex(4)}"
        self._marker.touch()
        now = self._marker.stat().st_mtime  # The file server's clock, like the others' times.
        for other in folder.glob("*@" + "[0-9a-f]" * 8):
            with contextlib.suppress(FileNotFoundError):
                if now - other.stat().st_mtime > STALE_SECONDS:
                    other.unlink()
                elif (owner := other.name.rpartition("@")[0]) != machine:
                    self._marker.unlink()
                    raise InputError(
                        f"The workspace {folder.parent} is on a network file system and in use on "
                        f"the machine '{owner}'. Two machines at once would corrupt it. Run this "
                        f"there; or, if it was killed there, try again in {STALE_SECONDS} seconds."
                    )
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._refresh, daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._ended.set()
        self._thread.join()
        self._marker.unlink(missing_ok=True)

    def _refresh(self) -> None:
        while not self._ended.wait(_REFRESH_SECONDS):
            with contextlib.suppress(OSError):
                self._marker.touch()
