"""Run a script where loopback is the only network, for programs that would call outside."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def run_isolated(script, *arguments, seconds, **variables):
    command = ["unshare", "-n" if os.geteuid() == 0 else "-rn", sys.executable, script, *arguments]
    variables = os.environ | variables | {"PYTHONPATH": str(Path(__file__).parent)}
    run = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=seconds)
    assert run.returncode == 0, run.stdout + run.stderr
    return run


def bring_up_loopback_alone():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
