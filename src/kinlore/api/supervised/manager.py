"""The user gives data and models; this has them trained."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from kinlore.api.supervised.report import Report
from kinlore.api.supervised.running import PickledModels, run_fits
from kinlore.api.training import check_engine, check_workers
from kinlore.base.errors import InputError, brief
from kinlore.base.files import content_hash
from kinlore.base.tensors import pack, unpack
from kinlore.config.record import Record
from kinlore.config.resolve import check
from kinlore.coordinator.dispatch.submission import check_label
from kinlore.coordinator.dispatch.supervised import Fits
from kinlore.learn.supervised import models
from kinlore.learn.supervised.data import as_wide_as, rounded_hash
from kinlore.learn.supervised.datasets import as_it_is_now, read_data
from kinlore.learn.supervised.losses import loss_named
from kinlore.units.kinds.fit import FitTask

MOST_MODELS = 10_000
_DATASET_COPIES = 5  # As a line of text, parsed, decoded and loaded.


class _Entry(Record, strict=True):
    model: Any
    loss: Any
    epochs: int = Field(ge=1, lt=2**31, description="a whole number from 1")
    lr: float = Field(gt=0, allow_inf_nan=False, description="a number above 0")
    batch_size: int = Field(ge=1, lt=2**31, description="a whole number from 1")
    seed: int = Field(ge=0, lt=2**31, description=f"a whole number from 0 to {2**31 - 1:,}")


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
        unread = as_it_is_now(train_data)
        training, is_random = read_data(train_data, "train_data")
        self._pairs = [training]
        self._dataset, self._dataset_hash = models.pack_dataset(unread) if is_random else (b"", "")
        if validation_data is not None:
            self._pairs.append(read_data(validation_data, "validation_data")[0])
            for what, *both in zip(("inputs", "targets"), *self._pairs, strict=True):
                if len({array.shape[1:] for array in both}) > 1:
                    raise InputError(
                        f"The {what} of train_data have the shape {both[0].shape}, and those of "
                        f"validation_data {both[1].shape}."
                    )
            self._pairs[0] = as_wide_as(*self._pairs)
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
        loss_named(loss)
        given = {"epochs": epochs, "lr": lr, "batch_size": batch_size, "seed": seed}
        options = {key: v.item() if isinstance(v, np.generic) else v for key, v in given.items()}
        try:
            self._entries[name] = _Entry.model_validate(options | {"model": model, "loss": loss})
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            expected = _Entry.model_fields[key].description
            raise InputError(f"{key} must be {expected}, not {brief(given[key])}.") from None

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
        examined = self._examine()
        names = ("inputs", "targets", "held_inputs", "held_targets")
        arrays = dict(zip(names, sum(self._pairs, ()), strict=False))
        data, rounded = pack(arrays, {}), rounded_hash(arrays)
        fits = Fits(
            data=data,
            rows=len(self._pairs[0][0]),
            tasks=self._tasks(examined, content_hash(data), len(data)),
            same_data={name: rounded for name, seen in examined.items() if seen.takes_rounded_data},
        )
        pickles = PickledModels({name: seen.pickled for name, seen in examined.items()})
        pickles.dataset = self._dataset
        study = self._name or f"models-{rounded[:6]}"
        found = run_fits(
            self._workspace, study, fits, pickles, device=device, workers=workers, engine=engine,
            address=address, quiet=quiet,
        )  # fmt: skip
        untrained = {name: seen.model for name, seen in examined.items()}
        return Report(
            study,
            [found[name][0] for name in untrained],
            lambda name: models.trained_copy(untrained[name], unpack(found[name][1])[0]),
        )

    def _examine(self) -> dict[str, models.Examined]:
        examined, problems = {}, []
        for name, entry in self._entries.items():
            try:
                examined[name] = models.examine(
                    name, entry.model, loss_named(entry.loss), self._pairs, entry.batch_size,
                    entry.seed, self._dataset_hash,
                )  # fmt: skip
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("\n".join(problems))
        return examined

    def _tasks(
        self, examined: Mapping[str, models.Examined], blob: str, data_bytes: int
    ) -> list[FitTask]:
        """Return them with the longest first."""
        timed = []
        for name, entry in self._entries.items():
            seen = examined[name]
            task = FitTask(
                name=name,
                data=blob,
                loss=entry.loss if isinstance(entry.loss, str) else "its own",
                **entry.model_dump(exclude={"model", "loss"}),
                structure=seen.structure,
                first_weights=seen.first_weights,
                parameters=seen.parameters,
                weight_bytes=seen.weight_bytes,
                memory=seen.memory + 2 * data_bytes + _DATASET_COPIES * len(self._dataset),
            )
            batches = math.ceil(len(self._pairs[0][0]) / entry.batch_size)
            timed.append((seen.seconds_per_batch * batches * entry.epochs, task))
        return [task for _, task in sorted(timed, key=lambda pair: -pair[0])]
