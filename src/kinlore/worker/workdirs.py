"""Where a worker's units run, and what is left of them afterwards."""

import contextlib
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from kinlore.base.files import discard, study_path, write_atomically
from kinlore.base.platform.system import shell_line
from kinlore.config.record import Record
from kinlore.units.conf import UnitConf
from kinlore.units.folder import UnitFolder
from kinlore.units.protocol import NO_EVIDENCE, Evidence, Failure, Lease

Outcome = Literal["accepted", "failed", "stopped"]


class Receipt(Record):
    """With this, a result can be handed in after a restart."""

    origin: str
    lease: Lease
    evidence: Evidence


class WorkDir(ABC):
    path: Path

    @abstractmethod
    def own_folder(self, slot: int, lease: Lease) -> Path:
        """Return the folder that holds all that the attempt writes."""

    @abstractmethod
    def unit_folder(self, slot: int, lease: Lease) -> UnitFolder: ...

    @abstractmethod
    def tidy(self, slot: int, lease: Lease, outcome: Outcome) -> None: ...

    def variables(self, slot: int) -> dict[str, str]:
        return {}

    def admit(self, conf: UnitConf) -> UnitConf:
        """Return the unit as it will run here, or raise WorkError."""
        return conf

    def remember(self, slot: int, lease: Lease, evidence: Evidence = NO_EVIDENCE) -> None:  # noqa: B027
        """Needed only where the coordinator outlives the worker."""

    def unsent(self, slot: int) -> Receipt | None:
        """Return the finished unit that an earlier worker left in this slot."""
        return None

    def outgoing(self, folder: UnitFolder, failure: Failure) -> Failure:
        return failure.model_copy(update={"message": self.redacted(failure.message)})

    def redacted(self, text: str) -> str:
        return text


class StudyFolders(WorkDir):
    """In a workspace: `STUDY/KIND-UNIT`. Failed units stay, and so does the last of each kind."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(exist_ok=True)

    def own_folder(self, slot: int, lease: Lease) -> Path:
        return study_path(self.path, lease.conf.study) / f"{lease.conf.task.kind}-{lease.unit}"

    def unit_folder(self, slot: int, lease: Lease) -> UnitFolder:
        folder = self.own_folder(slot, lease)
        # A unit holds the environment's arguments and the seeds that rank agents.
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        return UnitFolder(folder)

    def outgoing(self, folder: UnitFolder, failure: Failure) -> Failure:
        if folder.path.name.startswith("fit-"):  # Only its script has the model.
            return failure
        rerun = shell_line(["kinlore", "unit", "run", str(folder.path)])
        message = f"{failure.message}\n\nTo run just this unit again: {rerun}"
        return failure.model_copy(update={"message": message})

    def tidy(self, slot: int, lease: Lease, outcome: Outcome) -> None:
        folder = self.own_folder(slot, lease)
        if lease.conf.task.kind == "fit":  # Its data is stored once, in the study's blob store.
            needless = folder if outcome == "accepted" else folder / "inputs"
            shutil.rmtree(needless, ignore_errors=True)
        elif outcome == "accepted":
            last = folder.with_name(f"last-{lease.conf.task.kind}")
            shutil.rmtree(last, ignore_errors=True)
            try:
                folder.replace(last)
            except OSError:  # Its study was deleted, or on Windows one of the two is open.
                shutil.rmtree(folder, ignore_errors=True)


class SlotFolders(WorkDir):
    """On another computer: `slot-N/unit` and `slot-N/tmp`, emptied after each attempt."""

    def __init__(
        self, path: Path, slots: int, origin: str, admit: Callable[[UnitConf], UnitConf],
        redact: Callable[[str], str] = str,
    ) -> None:  # fmt: skip
        self.path, self._origin, self._admit, self._redact = path, origin, admit, redact
        own = [self._slot(slot) for slot in range(slots)]
        for folder in path.glob("slot-*"):
            if folder in own:
                shutil.rmtree(folder / "tmp", ignore_errors=True)
            elif folder.name[5:].isdigit():
                _remove_slot(folder)
        for folder in own:
            (folder / "tmp").mkdir(parents=True, exist_ok=True)

    def own_folder(self, slot: int, lease: Lease) -> Path:
        return self._slot(slot)

    def unit_folder(self, slot: int, lease: Lease) -> UnitFolder:
        return UnitFolder(self._slot(slot) / "unit")

    def variables(self, slot: int) -> dict[str, str]:
        return dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._slot(slot) / "tmp"))

    def admit(self, conf: UnitConf) -> UnitConf:
        return self._admit(conf)

    def remember(self, slot: int, lease: Lease, evidence: Evidence = NO_EVIDENCE) -> None:
        receipt = Receipt(origin=self._origin, lease=lease, evidence=evidence)
        data = receipt.model_dump_json().encode()
        write_atomically(self._receipt(slot), data, sync=False, private=True)

    def unsent(self, slot: int) -> Receipt | None:
        with contextlib.suppress(OSError, ValueError):
            receipt = Receipt.model_validate_json(self._receipt(slot).read_bytes())
            if receipt.origin == self._origin and self.unit_folder(slot, receipt.lease).is_finished:
                return receipt
        return None

    def redacted(self, text: str) -> str:
        return self._redact(text)

    def tidy(self, slot: int, lease: Lease, outcome: Outcome) -> None:
        """A stopped unit keeps its checkpoints, in case it comes back."""
        discard(self._receipt(slot))
        for name in ("tmp",) if outcome == "stopped" else ("tmp", "unit"):
            shutil.rmtree(self._slot(slot) / name, ignore_errors=True)
        with contextlib.suppress(OSError):
            (self._slot(slot) / "tmp").mkdir(parents=True, exist_ok=True)

    def _slot(self, slot: int) -> Path:
        return self.path / f"slot-{slot}"

    def _receipt(self, slot: int) -> Path:
        return self._slot(slot) / "receipt.json"


def _remove_slot(folder: Path) -> None:
    for name in ("tmp", "unit"):
        shutil.rmtree(folder / name, ignore_errors=True)
    with contextlib.suppress(OSError):
        (folder / "receipt.json").unlink(missing_ok=True)
        folder.rmdir()


def is_free_for_slots(path: Path) -> bool:
    """Say whether a folder is a worker's, or has nothing in it to lose."""
    with contextlib.suppress(OSError):
        if re.fullmatch(rb"[0-9a-f]{32}", (path / "identity").read_bytes()):
            return True
    # A worker that was killed in its first instant left no more than this.
    left = r"lock|slot-[0-9]+(/tmp)?|lost\+found"
    return all(
        re.fullmatch(left, entry.relative_to(path).as_posix())
        and (entry.is_dir() or not entry.stat().st_size)
        for entry in path.rglob("*")
    )
