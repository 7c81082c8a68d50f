"""What a run of models gave."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from kinlore.base.errors import WorkError, suggestion
from kinlore.base.formatting import number, percent
from kinlore.base.tables import table
from kinlore.coordinator.reports.model_status import ModelStatus


class Result:
    def __init__(self, status: ModelStatus, load: Callable[[str], Any]) -> None:
        self._load = load
        self.name, self.parameters, self.bytes = status.name, status.parameters, status.bytes
        self.loss, self.training_loss = status.loss, status.training_loss
        self.accuracy, self.seconds = status.accuracy, status.seconds
        self.cause, self.error = status.cause, status.error

    @cached_property
    def model(self) -> Any:
        """A trained copy, on the CPU and in evaluation mode."""
        if self.error:
            raise WorkError(
                f"The model '{self.name}' was not trained. {self.error}", self.cause or "unknown"
            )
        return self._load(self.name)

    def __repr__(self) -> str:
        outcome = f"failed: {self.cause}" if self.error else f"loss {number(self.loss)}"
        return f"<{self.name}: {outcome}>"


class Report(Mapping[str, Result]):
    """Each model's result by its name, in the order in which they were added."""

    def __init__(
        self, study: str, statuses: Sequence[ModelStatus], load: Callable[[str], Any]
    ) -> None:
        self.study, self._statuses = study, statuses
        self._results = {status.name: Result(status, load) for status in statuses}

    def __getitem__(self, name: str) -> Result:
        if name not in self._results:
            raise KeyError(f"There is no model {name!r}.{suggestion(str(name), self._results)}")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return describe_models(self._statuses)


def describe_models(models: Sequence[ModelStatus]) -> str:
    rows = [["model", "state", "parameters", "seconds", "loss", "accuracy"]]
    for model in models:
        state = f"failed: {model.cause}" if model.cause else model.state
        accuracy = percent(model.accuracy)
        figures = f"{model.parameters:,}", number(model.seconds), number(model.loss), accuracy
        rows.append([model.name, state, *figures])
    return table(rows)
