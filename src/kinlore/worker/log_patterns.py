"""Name a failure's cause from the words of a log, as Linux, Windows and the libraries put it."""

import re
from functools import cache

# Where a line or a log fits several, the first here wins, but for `_BRINGS_ABOUT`.
_WORDINGS = {
    "too_many_open_files": (
        r"too many open files|\bE[MN]FILE\b|\[Errno 2[34]\]|\[WinError (4|10024)\]",
        r"received 0 items of ancdata|no file descriptors available",
    ),
    "out_of_shared_memory": (
        r"(insufficient|out of|unable to allocate) shared memory|\bbus error|\bSIGBUS\b",
        r"unable to (write to|resize) file </torch_|got signal 7\b",
        r"exit(ed with)? code:? (135|-7)\b",
        r"/dev/shm.{0,200}no space left|no space left.{0,200}/dev/shm",
        r"error while (creating|extending) shared memory segment",
    ),
    "disk_full": (
        r"no space left on device|not enough space on the disk|the disk is full|\bENOSPC\b",
        r"disk quota exceeded|database or disk is full|\[WinError (39|112)\]",
        r"maximum disk usage exceeded|exceeded disk limit|EXIT_DISK_LIMIT_EXCEEDED",
        r"disk usage limit exceeded|output file \S+ for task \S+ exceeds size limit",
        r"file size too big|needs [\d.]+ ?MB more disk space|not enough disk space",
        r"\[Errno (28|122)\]|wrote only \d+ of \d+ bytes|PytorchStreamWriter failed writing",
    ),
    "device_assertion": (
        r"device-side assert triggered|CUDA_ERROR_ASSERT|cudaErrorAssert",
        r"cuda runtime error \((59|710)\)",
        r"(thread: \[[\d, ]+\]|\.cuh?:\d+:).{0,1000}?Assertion `(?!probability tensor)",
    ),
    "gpu_out_of_memory": (
        r"(CUDA|HIP|MPS backend)( error:)? out of memory|cuda\.OutOfMemoryError",
        r"cuda runtime error \(2\)|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation",
        r"(CUBLAS|CUDNN|CUFFT|CUSOLVER|CUSPARSE)_(STATUS_)?ALLOC_FAILED",
        r"CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED|the memory of cuda:\d+ ran out",
    ),
    "out_of_memory": (
        r"DefaultCPUAllocator: (not enough|can't allocate) memory|MemoryError|bad[_ ]alloc",
        r"cannot allocate memory|unable to allocate [\d.]+ [KMGTPE]iB|out of memory",
        r"paging file is too small|\[WinError (8|14|1455)\]|not enough memory resources",
        r"oom[-_ ]?kill|running low on memory|memory allocation (still )?failed",
        r"exceeded memory limit|maximum memory exceeded|\b0xC000012D\b|\b0xC0000017\b",
        r"(working|resident) set size > (client RAM limit|workunit)|EXIT_MEM_LIMIT_EXCEEDED",
        r"EXIT_OUT_OF_MEMORY|need more memory than allowed|MB RAM but only|not enough memory",
        r"\[Errno 12\]|\bENOMEM\b|\[WinError 1450\]|exceeded (job|step) memory limit",
    ),
    "gpu_unsupported": (
        r"no kernel image is available|invalid device function|CUDNN_STATUS_ARCH_MISMATCH",
        r"is not compatible with the current PyTorch|no longer supports this GPU",
        r"driver on your system is too old|CUDA driver version is insufficient",
        r"found no NVIDIA driver|no CUDA GPUs are available|no CUDA-capable device",
        r"not compiled with CUDA enabled|unsupported (PTX version|toolchain)",
        r"unable to find (a valid cuDNN algorithm|an engine to execute)",
        r"CUBLAS_STATUS_ARCH_MISMATCH|forward compatibility was attempted|invalid device ordinal",
        r"driver/library version mismatch|unsupported display driver|learner\.device is cuda",
        r"invalid value for --gpu-architecture|unsupported gpu architecture",
        r"CUDA device does not support|CUDA_ERROR_(NO_BINARY_FOR_GPU|NO_DEVICE)",
        r"only supports? (devices of )?CUDA capability|cudaErrorInsufficientDriver",
        r"EXIT_MISSING_COPROC",
    ),
    "gpu_fault": (
        r"unspecified launch failure|illegal memory access was|misaligned address",
        r"CUDA error: (an illegal instruction|unknown error)|CUDA unknown error",
        r"launch timed out|uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost",
        r"(CUDNN|CUBLAS)_STATUS_(EXECUTION_FAILED|MAPPING_ERROR)|NVRM: Xid|busy or unavailable",
    ),
    "cpu_unsupported": (
        r"illegal instruction|\bSIGILL\b|\b0xC000001D\b|-1073741795\b|\b3221225501\b",
        r"(machine|CPU|processor) (doesn't|does not) support|got signal 4\b",
        r"instructions, but these aren't available",
    ),
    "port_unavailable": (
        r"address already in use|\bEADDRINUSE\b|only one usage of each socket address",
        r"assert ports_found|\[WinError 10048\]|(no|could not find a) free port",
        r"error while attempting to bind",
        r"\[Errno 98\]|\[WinError 10013\]|failed to (bind|listen) (to|on) ",
    ),
    "network": (
        r"failed to establish a new connection|name or service not known|getaddrinfo failed",
        r"temporary failure in name resolution|could(n't| not) resolve host|nodename nor servname",
        r"network is unreachable|no route to host|connection (refused|timed out)",
        r"\[WinError (1005[14]|1006[015]|11001)\]|CondaHTTPError|CERTIFICATE_VERIFY_FAILED",
        r"(Connect|Read)Timeout|ConnectError|ProxyError|NameResolutionError|RemoteDisconnected",
        r"\[Errno (-[23]|101|11[013])\]|connection (aborted\.|broken:)|IncompleteRead",
    ),
    "missing_program": (
        r"cannot exec: no such file|command not found|^\S*sh: \d+: \S+: not found",
        r"is not recognized as (an internal or external command|the name of a cmdlet)",
        r"(cmake|ninja|swig) (must be installed|is required|is not installed)",
        r"(could not|cannot|can't|unable to) find (the )?'?(cmake|ninja|swig)",
        r"no CMAKE_\w+_COMPILER could be found",
        r"no such file or directory: '(cmake|make|ninja|swig|gcc|g\+\+|cc|git|tar|ffmpeg)'",
        r"command '[^']+' failed: no such file|unable to execute '[^']+': no such file",
        r"Microsoft Visual C\+\+ [\d.]+ (or greater )?is required|env: \S+ no such file",
        r"failed to find (a )?C(\+\+)? compiler|no working C\+\+ compiler|linker `\w+` not found",
        r"can't find rust compiler|(program|executable) \S+ (was )?not found",
    ),
    "broken_install": (
        r"UnsatisfiableError|found conflicts|conflicts for:|conflicting (packages|dependencies)",
        r"ResolutionImpossible|ResolvePackageNotFound|incompatible with each other",
        r"gym(nasium)?\.error\.DependencyNotInstalled",
        r"ModuleNotFoundError|ImportError: |DLL load failed|\[WinError (126|127|193|1114)\]",
        r"cannot open shared object file|undefined symbol|GLIBC(XX)?_[\d.]+' not found",
        r"binary incompatibility|compiled using NumPy 1|\b0xC0000135\b",
        r"OMP: Error #15|operator \w+::\w+ does not exist|bad magic number in",
        r"LibMambaUnsatisfiable|PackagesNotFoundError|Library not loaded:|No module named",
    ),
    "corrupt_file": (
        r"PytorchStreamReader failed|BadZipFile|UnpicklingError|error while deserializing header",
        r"database disk image is malformed|CRC(-32)? (check failed|error)|bad CRC",
        r"unexpected (EOF in archive|end of (file|archive))|not in gzip format",
        r"(checksum|md5|sha256|hash) (check failed|mismatch)|compressed file ended before",
        r"file .{1,300} is damaged|data integrity error|\[WinError 1392\]",
        r"EOFError: Ran out of input|pickle data was truncated|^ERROR: (Data Error|CRC Failed)",
        r"signature verification failed|checksum or signature error|md5 checksum failed",
        r"compressed data is corrupt|Error -[35] while decompressing|\[WinError 23\]",
    ),
    "diverged": (
        r"learning diverged|probability tensor contains either|hold NaN or infinity",
        r"expected parameter (logits|loc|probs|scale) .{0,300}(constraint|invalid values)",
        r"returned nan values in its|gradients .{0,60}is non-finite|loss (is|became) (nan|inf)\b",
    ),
    "stalled": (
        r"made no progress for|^Timeout \(\d+:\d\d:\d\d|exceeded elapsed time limit",
        r"EXIT_TIME_LIMIT_EXCEEDED|soft lockup|blocked for more than \d+ seconds",
        r"collective operation timeout|DataLoader timed out",
        r"maximum (elapsed|CPU) time exceeded|still present \d+ min after writing finish file",
    ),
    "env_error": (
        r"(environment|encoder)\b.{0,300} raised an error",
        r"^At (step \d+|the reset) of \S+ with seed",
        r"^\W*gym(nasium)?\.error\.\w+:",
    ),
    "interrupted": (
        r"not started and deadline has passed|overdue limit exceeded|result aborted via GUI",
        r"EXIT_(UNSTARTED_LATE|OVERDUE_EXCEEDED|ABORTED_BY_PROJECT|ABORTED_VIA_GUI)",
    ),
    "killed": (
        r"\bSIG(KILL|TERM)\b|killed by signal|(^|\d\s+)Killed\b|exit(ed with)? code:? (137|-9)\b",
        r"BrokenPipeError|\[WinError (109|232)\]|due to time limit|got signal (9|15)\b",
        r"^Terminated\s*$|BrokenProcessPool|worker .{0,40}(died|exited) unexpectedly",
        r"exit(ed with)? code:? (143|-15)\b|\b0xC000013A\b",
    ),
}
# Once a cause has shown, these later ones are its consequences. It is not simply the first that
# wins, since a long log may hold an early error that the program got over.
_OF_THE_GPU = {"device_assertion", "gpu_out_of_memory", "gpu_unsupported", "gpu_fault"}
_BRINGS_ABOUT = {
    "disk_full": {"out_of_shared_memory"},
    "out_of_memory": _OF_THE_GPU | {"out_of_shared_memory"},
    **dict.fromkeys(_OF_THE_GPU, _OF_THE_GPU | {"out_of_memory", "out_of_shared_memory"}),
    "diverged": _OF_THE_GPU,
    "corrupt_file": {"broken_install", "missing_program", "out_of_shared_memory"},
}
_WARNING = re.compile(r"^\W*warn(ing)?\b|\w+Warning:|\bRetrying\b", re.IGNORECASE)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")
_FRAME = re.compile(r'\s+File ".*", line \d+')
_LONGEST_LINE = 2000


def find_cause(log: str) -> tuple[str, str | None]:
    """Return the cause and the line that shows it, or `unknown` and None."""
    errors: list[str] = []
    warnings: list[str] = []
    is_source = False
    for whole in log.splitlines():
        line = re.sub(r"\s", " ", whole[:_LONGEST_LINE])  # A forum or a mail may have changed them.
        # A traceback quotes source, which may name any error. Only an assertion is its own message.
        quoted = is_source and line[:1].isspace() and not line.lstrip().startswith("assert ")
        is_source = bool(_FRAME.match(line))
        if not (quoted or is_source):
            (warnings if _WARNING.search(line) else errors).append(line)
    # What was only a warning does not explain an error that came of something else.
    for lines in (errors, [] if any(map(_EXCEPTION.match, errors)) else warnings):
        if causes := _without_consequences(lines):
            return next((cause, causes[cause]) for cause in _WORDINGS if cause in causes)
    return "unknown", None


@cache
def _symptoms() -> list[tuple[str, re.Pattern[str]]]:
    return [(cause, re.compile("|".join(each), re.IGNORECASE)) for cause, each in _WORDINGS.items()]


def _without_consequences(lines: list[str]) -> dict[str, str]:
    """Return each cause with the first line that shows it."""
    causes: dict[str, str] = {}
    consequences: set[str] = set()
    for line in dict.fromkeys(lines):
        cause = next((name for name, symptom in _symptoms() if symptom.search(line)), None)
        if cause and cause not in consequences:
            causes.setdefault(cause, line.strip())
            consequences |= _BRINGS_ABOUT.get(cause, set())
    return causes
