"""The actor on each Ray node: a worker whose calls the driver fetches and answers."""

import getpass
import os
import queue
import shutil
import socket
import tempfile
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from kinlore.base import locks, nvidia
from kinlore.base.errors import WorkError
from kinlore.base.platform import resources
from kinlore.engines.code_archive import unpack_code
from kinlore.units.conf import UnitConf
from kinlore.units.protocol import Coordinator, Profile
from kinlore.worker import gpus
from kinlore.worker.host_info import describe_system, package_versions
from kinlore.worker.supervisor import Worker
from kinlore.worker.workdirs import SlotFolders


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]


class Answer(NamedTuple):
    value: Any = None
    error: tuple[str, str] | None = None  # A WorkError's message and cause.
    stop: bool = False


class Node:
    def __init__(self, slots: int, archive: bytes, models: Mapping[str, bytes]) -> None:
        import ray

        self._models = models
        self._calls: queue.SimpleQueue[Call | Exception | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._stopping = False
        # Ray's ids are entries of the node's own variable, which Ray may be told to leave alone.
        os.environ[nvidia.VISIBLE] = ",".join(map(str, ray.get_gpu_ids())) or "-1"
        self._gpus = tuple(gpus.list_gpus())
        threading.Thread(target=self._live, args=(slots, archive), daemon=True).start()

    def exchange(self, answer: Answer | None) -> Call | None:
        """Take the answer to the last call, and return the next; None once the worker has ended."""
        if answer:
            self._answers.put(answer)
        if isinstance(call := self._calls.get(), Exception):
            raise call
        return call

    def ask(self, name: str, *arguments: Any) -> Any:
        self._calls.put(Call(name, arguments))
        answer = self._answers.get()
        self._stopping |= answer.stop
        if answer.error:
            raise WorkError(*answer.error)
        return answer.value

    def _live(self, slots: int, archive: bytes) -> None:
        try:
            with tempfile.TemporaryDirectory(dir=_scratch()) as name:
                folder = Path(name)
                with locks.holding(folder / "lock", "The worker's folder is in use."):
                    self._work(folder, slots, unpack_code(archive, folder / "code"))
            self._calls.put(None)
        except Exception as error:
            self._calls.put(error)

    def _work(self, folder: Path, slots: int, code: tuple[str, ...]) -> None:
        def admit(conf: UnitConf) -> UnitConf:
            return conf.model_copy(
                update={"source": conf.source.model_copy(update={"folders": code})}
            )

        profile = Profile(
            name=f"ray {socket.gethostname()}"[:200],
            system=describe_system(),
            slots=slots,
            memory=resources.memory()[0],
            disk=shutil.disk_usage(folder).free,
            gpus=self._gpus,
            packages=package_versions(),
        )
        worker = Worker(
            cast(Coordinator, _Relay(self)),
            profile,
            SlotFolders(folder, slots, "", admit),
            models=self._models,
        )
        try:
            while not self._stopping:
                worker.work()
        finally:
            worker.stop()


class _Relay:
    def __init__(self, node: Node) -> None:
        self._node = node

    def __getattr__(self, name: str) -> Any:
        return partial(self._node.ask, name)


def _scratch() -> Path:
    """Return the folder for workers' folders, less those that killed workers left."""
    scratch = Path(tempfile.gettempdir(), f"kinlore-ray-{getpass.getuser()}")
    scratch.mkdir(mode=0o700, exist_ok=True)
    for used in scratch.glob("*/slot-0"):
        if not locks.is_held(used.with_name("lock")):
            shutil.rmtree(used.parent, ignore_errors=True)
    return scratch
