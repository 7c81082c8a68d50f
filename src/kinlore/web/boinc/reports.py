"""A task that the client reports as ended. Only a whole output on the server is a result."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from kinlore.base.platform.system import describe_exit
from kinlore.config.record import Record
from kinlore.coordinator.dispatch.leases import TooLarge, WorkspaceCoordinator
from kinlore.engines.boinc import task_file
from kinlore.units.kinds import AnyResult
from kinlore.units.kinds.base import Manifest
from kinlore.units.protocol import MAX_LOG_CHARACTERS, NO_EVIDENCE, Evidence, Failure, Unreachable
from kinlore.web.boinc.markup import number, text
from kinlore.worker.log_patterns import find_cause

_DOWNLOAD_FAILED, _UPLOADED, _ABORTED = 1, 5, 6
_CLIENT_EXITS = {
    196: ("disk_full", "The client ended it for using too much disk."),
    197: ("stalled", "The client ended it for running too long."),
    198: ("out_of_memory", "The client ended it for using more memory than its owner allows."),
    200: ("interrupted", "It had not started by its deadline."),
    201: ("gpu_unsupported", "The client no longer finds the GPU."),
    202: ("interrupted", "The project aborted it."),
    203: ("interrupted", "The volunteer aborted it."),
}
_WRONG_FILE = re.compile(r"<error_code>-1(19|20|23)\b")
_MOST_FILES = 20_002


class _Crash(Record):
    exit_status: int | None
    log: str


class _Output(Record):
    manifest: AnyResult | None = None
    failure: Failure | None = None
    crash: _Crash | None = None
    evidence: Evidence = NO_EVIDENCE


def settle(
    coordinator: WorkspaceCoordinator, attempt: int, report: Element, file: Path
) -> Failure | None:
    """Return why it earned nothing, if so."""
    if number(report, "state") != _UPLOADED or number(report, "exit_status"):
        failure, evidence = _client_failure(report)
    elif (opened := _open(file, report)) is None:
        message = "The client says that it is done, but no whole output came."
        failure, evidence = Failure.of("network", message), NO_EVIDENCE
    else:
        output, files = opened
        if output.manifest:
            return _submit(coordinator, attempt, output.manifest, output.evidence, files)
        failure, evidence = _app_failure(output)
    coordinator.fail(attempt, failure, evidence)
    return failure


def _open(file: Path, report: Element) -> tuple[_Output, list[bytes]] | None:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        data = file.read_bytes()
        stated = text(report, "file_info/md5_cksum")
        header, files = task_file.unseal(data)
        is_intact = stated in ("", hashlib.md5(data, usedforsecurity=False).hexdigest())
        if is_intact and len(files) <= _MOST_FILES:
            return _Output.model_validate_json(json.dumps(header)), files
    return None


def _submit(
    coordinator: WorkspaceCoordinator, attempt: int, manifest: Manifest, evidence: Evidence,
    files: list[bytes],
) -> Failure | None:  # fmt: skip
    try:
        for data in files:
            coordinator.put_blob(attempt, data)
        return coordinator.submit(attempt, manifest, evidence)
    except (TooLarge, Unreachable) as error:  # The output is all that there will be.
        failure = Failure.of("corrupt_file", str(error))
        coordinator.fail(attempt, failure, evidence)
        return failure


def _app_failure(output: _Output) -> tuple[Failure, Evidence]:
    if output.failure:
        return output.failure, output.evidence
    crash = output.crash or _Crash(exit_status=None, log="")
    status, log = crash.exit_status, crash.log[-MAX_LOG_CHARACTERS:]
    status = status if status is not None and abs(status) <= 2**32 else None
    how = "could not start" if status is None else describe_exit(status)
    message = f"The app {how}. Its log ends:\n\n{log[-2000:]}"
    return Failure.of(find_cause(message)[0], message), Evidence(exit_status=status, log=log)


def _client_failure(report: Element) -> tuple[Failure, Evidence]:
    state, status = number(report, "state"), int(number(report, "exit_status"))
    log = (report.findtext("stderr_out") or "").replace("<![CDATA[\n", "").removesuffix("]]>")
    if status in _CLIENT_EXITS or state == _ABORTED:
        cause, message = _CLIENT_EXITS.get(status, ("interrupted", "The client aborted it."))
    elif state == _DOWNLOAD_FAILED:
        cause = "corrupt_file" if _WRONG_FILE.search(log) else "network"
        message = "The client could not download its files, or their signature is wrong."
    else:
        cause = find_cause(log)[0]
        message = f"The client reports an error, with exit status {status}."
    evidence = Evidence(
        exit_status=status if abs(status) <= 2**32 else None,
        log=log[-MAX_LOG_CHARACTERS:],
        cpu_seconds=min(abs(number(report, "final_cpu_time")), 1e12),
        wall_seconds=min(abs(number(report, "final_elapsed_time")), 1e12),
        peak_resident=int(abs(number(report, "final_peak_working_set_size"))),
        peak_committed=int(abs(number(report, "final_peak_swap_size"))),
        peak_disk=int(abs(number(report, "final_peak_disk_usage"))),
    )
    return Failure.of(cause, message), evidence
