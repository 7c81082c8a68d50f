"""The user gives data and models; this has them trained."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from kinlore.api.fitting.report import Report, Result
from kinlore.api.fitting.running import run_fits
from kinlore.api.training import check_engine, check_workers
from kinlore.base.errors import InputError, brief
from kinlore.base.files import content_hash
from kinlore.base.tensors import pack, unpack
from kinlore.config.resolve import check
from kinlore.coordinator.enrolment import check_label
from kinlore.coordinator.model_status import ModelStatus
from kinlore.learn.fitting import models
from kinlore.learn.fitting.data import as_pair
from kinlore.units.conf import FitTask

MOST_MODELS = 10_000


@dataclass(frozen=True, slots=True)
class _Entry:
    model: Any
    loss: Any
    epochs: int
    lr: float
    batch_size: int
    seed: int


class DataPipelineManager:
    """Train many PyTorch models on one set of data. Running the same script again resumes it.

    Data is a Dataset, or a pair of arrays or tensors. Without `validation_data`, models are scored
    on what they trained on.
    """

    def __init__(
        self, train_data: Any, validation_data: Any = None, *,
        workspace: str | os.PathLike[str] = "runs", name: str | None = None,
    ) -> None:  # fmt: skip
        if name is not None:
            check_label("name", name)
        self._workspace, self._name = Path(workspace), name
        self._pairs = [as_pair(train_data, "train_data")]
        if validation_data is not None:
            self._pairs.append(as_pair(validation_data, "validation_data"))
            for what, *both in zip(("inputs", "targets"), *self._pairs, strict=True):
                if len({array.shape[1:] for array in both}) > 1:
                    raise InputError(
                        f"The {what} of train_data have the shape {both[0].shape}, and those of "
                        f"validation_data {both[1].shape}."
                    )
        self._entries: dict[str, _Entry] = {}

    def add_model(
        self, name: str, model: Any, *, loss: str | Callable[..., Any] = "cross_entropy",
        epochs: int = 1, lr: float = 1e-3, batch_size: int = 64, seed: int = 0,
    ) -> None:  # fmt: skip
        """`model` is left as it is: a copy is trained, with Adam."""
        check_label("model's name", name)
        if name in self._entries:
            raise InputError(f"A model named '{name}' has been added already.")
        if len(self._entries) >= MOST_MODELS:
            raise InputError(f"A manager takes up to {MOST_MODELS:,} models.")
        models.check_is_model(name, model)
        for key, value, least in (
            ("epochs", epochs, 1),
            ("batch_size", batch_size, 1),
            ("seed", seed, 0),
        ):
            if (
                isinstance(value, bool)
                or not isinstance(value, Integral)
                or not least <= value < 2**31
            ):
                raise InputError(f"{key} must be a whole number from {least}, not {brief(value)}.")
        if not (isinstance(lr, Real) and 0 < float(lr) < math.inf):
            raise InputError(f"lr must be a number above 0, not {brief(lr)}.")
        models.loss_named(loss)
        self._entries[name] = _Entry(
            model, loss, int(epochs), float(lr), int(batch_size), int(seed)
        )

    def run(
        self, workers: int | None = None, *, engine: str = "local", address: str | None = None,
        device: str = "cpu", quiet: bool = False,
    ) -> Report:  # fmt: skip
        """A model that does not fit the data raises InputError before any is trained. One that
        fails later has an `error` in the report, and the rest go on.
        """
        check_engine(engine, address)
        check_workers(workers)
        if check({"env": "-", "learner.device": device}).learner.device == "auto":
            raise InputError("device must be cpu, cuda or cuda:N.")
        if not self._entries:
            raise InputError("There is nothing to run. Call add_model first.")
        names = ("inputs", "targets", "held_inputs", "held_targets")
        data = pack(dict(zip(names, sum(self._pairs, ()), strict=False)), {})
        tasks, parcels = self._examine(blob := content_hash(data), len(data))
        study, rows = self._name or f"models-{blob[:6]}", len(self._pairs[0][0])
        found = run_fits(
            self._workspace, study, data, rows, tasks, parcels, device=device, workers=workers,
            engine=engine, address=address, quiet=quiet,
        )  # fmt: skip
        return self._report(study, found)

    def _examine(self, blob: str, data_bytes: int) -> tuple[list[FitTask], dict[str, bytes]]:
        """Return the tasks, the longest first, and each model as it travels."""
        timed, parcels, problems = [], {}, []
        for name, entry in self._entries.items():
            loss = models.loss_named(entry.loss)
            try:
                seen = models.examine(
                    name, entry.model, loss, self._pairs, entry.batch_size, entry.seed
                )
            except InputError as error:
                problems.append(str(error))
                continue
            task = FitTask(
                name=name,
                data=blob,
                loss=entry.loss if isinstance(entry.loss, str) else "its own",
                epochs=entry.epochs,
                lr=entry.lr,
                batch_size=entry.batch_size,
                seed=entry.seed,
                structure=seen.structure,
                first_weights=seen.first_weights,
                parameters=seen.parameters,
                weight_bytes=seen.weight_bytes,
                memory=seen.memory + 2 * data_bytes,
            )
            batches = math.ceil(len(self._pairs[0][0]) / entry.batch_size)
            timed.append((seen.seconds_per_batch * batches * entry.epochs, task))
            parcels[name] = seen.parcel
        if problems:
            raise InputError("\n".join(problems))
        return [task for _, task in sorted(timed, key=lambda pair: -pair[0])], parcels

    def _report(self, study: str, found: Mapping[str, tuple[ModelStatus, bytes]]) -> Report:
        def load(name: str) -> Any:
            return models.trained_copy(self._entries[name].model, unpack(found[name][1])[0])

        statuses: Sequence[ModelStatus] = [found[name][0] for name in self._entries]
        return Report(study, statuses, [Result(s, partial(load, s.name)) for s in statuses])
