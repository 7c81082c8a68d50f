import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cli_json

from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Evidence
from kinlore.worker.diagnosis import diagnose_error, diagnose_exit, with_evidence
from kinlore.worker.log_patterns import find_cause

LINES = {
    "disk_full": [
        "Cannot set length for output file : There is not enough space on the disk",
        "OSError: [Errno 122] Disk quota exceeded",
    ],
    "out_of_memory": [
        "RuntimeError: [enforce fail at alloc_cpu.cpp:81] DefaultCPUAllocator: not enough memory",
        "OSError: [WinError 1455] The paging file is too small. Error loading cudnn64_8.dll",
        "ImportError: DLL load failed while importing _C: The paging file is too small",
    ],
    "gpu_out_of_memory": [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
    "gpu_unsupported": [
        "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    ],
    "device_assertion": [
        "Indexing.cu:1289: indexSelectLargeIndex: block: [4,0,0], thread: [32,0,0] "
        "Assertion `srcIndex < srcSelectDimSize` failed.",
        "RuntimeError: CUDA error: device-side assert triggered",
    ],
    "out_of_shared_memory": [
        "Bus error (core dumped)",
        "RuntimeError: DataLoader worker (pid 81) is killed by signal: Bus error.",
        "RuntimeError: unable to write to file </torch_81_1_0>: No space left on device (28)",
    ],
    "too_many_open_files": [
        "ImportError: libm.so.6: cannot open shared object file: Too many open files",
        "RuntimeError: received 0 items of ancdata",
        "OSError: [Errno 24] Trop de fichiers ouverts",
    ],
    "gpu_fault": ["RuntimeError: CUDA error: an illegal instruction was encountered"],
    "cpu_unsupported": ["Illegal instruction (core dumped)", "app exit status: 0xc000001d"],
    "network": ["NewConnectionError: Failed to establish a new connection: [Errno 111]"],
    "port_unavailable": [
        '  File "node.py", line 9, in start\n    assert ports_found\nAssertionError'
    ],
    "missing_program": [
        "tar (child): lbzip2: Cannot exec: No such file or directory",
        "FileNotFoundError: [Errno 2] No such file or directory: 'cmake'",
        "'7za' is not recognized as an internal or external command,",
    ],
    "broken_install": ["Found conflicts! Looking for incompatible packages."],
    "corrupt_file": ["RuntimeError: PytorchStreamReader failed reading zip archive"],
    "killed": ["BrokenPipeError: [WinError 232] The pipe is being closed", "run.sh: 4242 Killed"],
    "stalled": ["The environment hung: it made no progress for 60 seconds."],
    "env_error": ["At step 3 of Maze-v0 with seed 7, the reward is NaN."],
    "diverged": ["RuntimeError: probability tensor contains either `inf`, `nan` or element < 0"],
    "unknown": [
        "",
        "FileNotFoundError: [Errno 2] No such file or directory: 'levels.json'",
        "WARNING: Retrying after 'Failed to establish a new connection'\nKeyError: 'a'",
        '  File "a.py", line 1, in f\n    check("out of memory")\nTypeError: no',
        "monsters killed: 3",
    ],
}

# In another language, or as other programs put it.
OTHER_WORDINGS = [
    ("disk_full", "OSError: [Errno 28] Auf dem Gerät ist kein Speicherplatz mehr verfügbar"),
    ("disk_full", "tar: lib/libtorch_cuda.so: Wrote only 512 of 10240 bytes"),
    ("out_of_memory", "OSError: [Errno 12] Ne peut allouer de la mémoire"),
    ("out_of_memory", "OSError: [WinError 1450] Insufficient system resources exist"),
    ("gpu_unsupported", "nvrtc: error: invalid value for --gpu-architecture (-arch)"),
    ("network", "ProtocolError: ('Connection aborted.', ConnectionResetError(104))"),
    ("port_unavailable", "PermissionError: [WinError 10013] An attempt was made to access"),
    ("missing_program", "RuntimeError: Failed to find C compiler."),
    ("broken_install", "RuntimeError: operator torchvision::nms does not exist"),
    ("broken_install", "gymnasium.error.DependencyNotInstalled: Box2D is not installed"),
    ("corrupt_file", "EOFError: Ran out of input"),
    ("killed", "Terminated"),
    ("stalled", "Aborting task: exceeded elapsed time limit 1000.00"),
    ("diverged", "RuntimeError: Function 'MulBackward0' returned nan values in its 0th output."),
    ("env_error", "gymnasium.error.NameNotFound: Environment `Maze` doesn't exist."),
    ("out_of_memory", "Aborting task t_0: working set size > client RAM limit: 912MB > 800MB"),
    ("out_of_memory", "<message>resident set size > client RAM limit: 9MB > 8MB</message>"),
    ("out_of_memory", "Exit status 198 (0x000000C6) EXIT_MEM_LIMIT_EXCEEDED"),
    ("out_of_memory", "Agents needs 900.00 MB RAM but only 500.00 MB is available for use."),
    ("disk_full", "<message>\nDisk usage limit exceeded</message>"),
    ("disk_full", "Output file t_0_r1 for task t_0 exceeds size limit."),
    ("interrupted", "Aborting task t_0; not started and deadline has passed"),
    ("unknown", "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."),
    ("unknown", "episode terminated after 12 steps\nloss is 0.3"),
]


@pytest.mark.parametrize(
    ("cause", "log"), [(c, log) for c in LINES for log in LINES[c]] + OTHER_WORDINGS
)
def test_a_log_gives_its_cause(cause, log):
    assert find_cause(f"starting\n{log}\ncalled finish(195)\n")[0] == cause


@pytest.mark.parametrize(
    ("cause", "consequence"),
    [
        ("disk_full", "corrupt_file"),
        ("disk_full", "out_of_shared_memory"),
        ("out_of_memory", "killed"),
        ("out_of_memory", "gpu_out_of_memory"),
        ("device_assertion", "gpu_out_of_memory"),
        ("gpu_out_of_memory", "device_assertion"),
        ("gpu_fault", "gpu_out_of_memory"),
        ("diverged", "device_assertion"),
        ("corrupt_file", "broken_install"),
        ("too_many_open_files", "network"),
    ],
)
def test_a_cause_outranks_what_it_brought_about(cause, consequence):
    assert find_cause(f"{LINES[cause][0]}\n{LINES[consequence][-1]}") == (cause, LINES[cause][0])


def test_an_early_error_that_was_got_over_is_not_the_cause():
    log = f"No module named 'apex', so using Adam\n{LINES['gpu_out_of_memory'][0]}"
    assert find_cause(log)[0] == "gpu_out_of_memory"


def test_an_assertion_that_only_the_log_shows_clears_the_host():
    failure = diagnose_error(LINES["gpu_out_of_memory"][1])
    failure = with_evidence(failure, Evidence(log=LINES["device_assertion"][0]))
    assert (failure.cause, failure.blame) == ("device_assertion", "unit")


def test_explain_reads_a_log_of_mixed_encodings():
    log = "ausgeführt\n".encode("cp850") + "█ 9%\nToo many open files\n".encode()
    for padding in (b"", b"\n"):
        Path("log.txt").write_bytes(log + padding)
        assert cli_json("explain", "--log", "log.txt")["cause"] == "too_many_open_files"


@given(st.text())
def test_any_text_gets_a_known_cause_and_a_line_of_its_own(log):
    cause, line = find_cause(log)
    assert cause in CAUSES
    assert line is None or line in log


def test_a_slots_own_failures_are_read_in_the_same_way():
    assert diagnose_exit(-signal.SIGILL, "").cause == "cpu_unsupported"
    assert diagnose_exit(-signal.SIGABRT, "what():  std::bad_alloc").cause == "out_of_memory"
    assert diagnose_exit(-signal.SIGBUS, "").cause == "out_of_shared_memory"
    assert diagnose_exit(0, "player says: out of memory").cause == "env_error"
    failure = diagnose_error(LINES["out_of_memory"][0])
    assert (failure.cause, failure.blame) == ("out_of_memory", "host")
    assert diagnose_error("KeyError: 'a'").blame == "unknown"


def test_explain_reads_a_log_as_windows_saves_it():
    Path("log.txt").write_text(f"one\r\n{LINES['disk_full'][0]}\r\n", encoding="utf-16")
    found = cli_json("explain", "--log", "log.txt")
    assert (found["cause"], found["blame"]) == ("disk_full", "host")
    assert "Free space" in found["advice"]
    assert "Cannot read" in cli("explain", "--log", "absent.txt", code=2).stderr


def test_a_log_that_was_pasted_from_a_web_page_keeps_its_cause():
    assert find_cause("No\u00a0space left\u00a0on device")[0] == "disk_full"
