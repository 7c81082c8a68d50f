"""Every call that differs between Linux, macOS and Windows."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO

import psutil

from kinlore.base.platform import cgroups, windows

_LIFELINE = "KINLORE_LIFELINE"
_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "9p", "davfs", "webdav", "sshfs"),
    *("lustre", "gpfs", "beegfs", "ceph", "ceph-fuse", "glusterfs", "panfs", "wekafs", "pvfs2"),
}


class Child:
    """A process with pipes to its parent, which takes its own descendants with it when it ends."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], stderr: IO[bytes] | None
    ) -> None:
        env = dict(env)
        inherited: tuple[int, ...] = ()
        self._let_go: Callable[[], object] | None = None
        if sys.platform == "linux":
            child_end, lifeline = os.pipe()
            self._let_go = partial(os.close, lifeline)
            inherited, env[_LIFELINE] = (child_end,), str(child_end)
        try:
            # A group of its own keeps the terminal's Ctrl-C from it: the parent stops it in order.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=env,
                pass_fds=inherited,
                start_new_session=sys.platform != "win32",
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        finally:
            for descriptor in inherited:
                os.close(descriptor)
        if sys.platform == "win32":
            self._let_go = windows.tie_to_this_process(self.process.pid)
        if sys.platform == "linux" and (niceness := os.nice(0)) > 0:
            # Linux may share the cores equally among sessions, whatever their processes' priority.
            with contextlib.suppress(OSError):
                Path(f"/proc/{self.process.pid}/autogroup").write_text(str(niceness))

    def kill(self) -> int:
        """End the process and what it started, and return its exit status."""
        if self.process.returncode is None:
            kill_family(self.process.pid)
        status = self.process.wait()
        let_go, self._let_go = self._let_go, None
        if let_go:
            let_go()
        return status


def kill_family(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()
    with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            psutil.Process(pid).kill()
        else:
            os.killpg(pid, signal.SIGKILL)


def die_with_parent() -> None:
    """In a `Child`: have Linux kill the group when the parent goes, even if Python is stuck."""
    if sys.platform == "linux" and _LIFELINE in os.environ:
        import fcntl

        lifeline = int(os.environ.pop(_LIFELINE))
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def exit_with_descendants() -> None:
    kill_family(os.getpid())
    os._exit(0)


def describe_exit(status: int) -> str:
    if status < 0 and -status in set(signal.Signals):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with code {status}"


def sync_folder(folder: Path) -> None:
    if sys.platform == "win32":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems cannot sync a folder.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def shell_line(words: Sequence[str]) -> str:
    """Join a command's words so that it can be pasted into this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def usable_cores() -> int:
    """Count the cores that this process may use, by CPU affinity and cgroup quota."""
    if sys.platform == "darwin":
        cores = os.cpu_count() or 1
    else:
        cores = len(psutil.Process().cpu_affinity())
    return max(1, int(min(cores, cgroups.cores())))


def is_network_folder(folder: Path) -> bool:
    folder = folder.resolve()
    if folder.drive.startswith("\\\\"):
        return True
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    if not mounts:
        return False
    # Of two mounts on one point, the later is in force.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    kind = mount.fstype.lower().removeprefix("fuse.")
    return kind in _NETWORK_FILE_SYSTEMS or "remote" in mount.opts.split(",")
