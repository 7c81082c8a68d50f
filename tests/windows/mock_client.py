"""Run by a Windows Python, in the place of a BOINC client that is installed as a service.

It takes the task in the folder `slots/0` through its life, and then the broken one in `slots/1`.
"""

import ctypes
import mmap
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

STATUS = 5120


def suspensions(process):
    kernel = ctypes.WinDLL("kernel32")
    thread = kernel.OpenThread(2, False, process.threads()[0].id)
    count = kernel.SuspendThread(thread)
    kernel.ResumeThread(thread)
    kernel.CloseHandle(thread)
    return count


class Task:
    def __init__(self, launcher, slot):
        self.launcher, self.slot, self.name = launcher, slot, f"boinc_{slot.name}"
        self.memory = mmap.mmap(-1, 8192, f"Global\\shm_{self.name}")
        self.told = dict.fromkeys(("current_cpu_time", "checkpoint_cpu_time", "fraction_done"), 0)

    def start(self):
        facts = {"comm_obj_name": self.name, "wu_cpu_time": self.told["checkpoint_cpu_time"]}
        text = "".join(f"<{name}>{value}</{name}>" for name, value in facts.items())
        (self.slot / "init_data.xml").write_text(text)
        # As the client does: no window and no standard streams. No Python can be found.
        variables = {
            n: v for n, v in os.environ.items() if not n.startswith(("PYTHON", "WINEPATH"))
        }
        variables["PATH"] = "C:\\windows\\system32"
        self.process = subprocess.Popen(
            [self.launcher], cwd=self.slot, env=variables, creationflags=subprocess.CREATE_NO_WINDOW
        )

    def send(self, message, offset=0):
        self.memory[offset + 1 : offset + len(message) + 2] = message.encode() + b"\0"
        self.memory[offset] = 1

    def wait(self, condition):
        deadline = time.monotonic() + 600
        while True:
            has_ended = self.process.poll() is not None
            self.send("<heartbeat/>", 4096)
            if self.memory[STATUS]:
                text, self.memory[STATUS] = self.memory[STATUS + 1 : STATUS + 1024].decode(), 0
                self.told |= {n: float(v) for n, v in re.findall(r"<(\w+)>([\d.]+)<", text)}
            if condition(has_ended):
                return
            assert not has_ended and time.monotonic() < deadline, self.told
            time.sleep(0.1)

    def end(self):
        """Return whether it finished."""
        self.wait(lambda has_ended: has_ended)
        assert self.process.returncode == 0
        return (self.slot / "boinc_finish_called").exists()


def live(task, project):
    task.start()
    task.wait(lambda _: task.told["fraction_done"] > 0)
    family = psutil.Process(task.process.pid).children(recursive=True)
    family = [each for each in family if "/desktop" not in each.cmdline()]  # Wine's own.
    (slot,) = [each for each in family if each.cmdline()[-1].endswith("slot_main")]
    for message, count in [("suspend", 1), ("suspend", 1), ("resume", 0), ("suspend", 1)]:
        task.send(f"<{message}/>")
        task.wait(lambda _, count=count: not task.memory[0] and suspensions(slot) == count)
    task.send("<quit/>")
    assert not task.end()
    saved = dict(task.told)
    assert 0 < saved["checkpoint_cpu_time"] <= saved["current_cpu_time"], saved
    assert 0 < saved["fraction_done"] < 1, saved
    left = psutil.wait_procs(family, timeout=60)[1]
    assert not left, [process.cmdline() for process in left]

    next(project.rglob("python3??.dll")).write_bytes(b"damaged")
    task.start()
    assert task.end()
    assert task.told["fraction_done"] == 1
    assert task.told["current_cpu_time"] > saved["current_cpu_time"]
    assert max(len(str(file)) for file in project.rglob("*")) < 260


def main(data, launcher):
    live(Task(launcher, data / "slots/0"), launcher.parent)
    broken = Task(launcher, data / "slots/1")
    broken.start()
    assert broken.end()


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))
