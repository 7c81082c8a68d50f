"""Train one supervised model, exactly as a plain PyTorch loop with the same seed would."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array, prefixed, section
from kinlore.learn.supervised.batches import drawn_batches, stored_batches, without_lone_row
from kinlore.learn.supervised.data import Pair, as_numpy
from kinlore.learn.supervised.datasets import seed_other_streams
from kinlore.learn.supervised.loss_trace import LossTrace
from kinlore.learn.supervised.pickling import unpickle
from kinlore.learn.supervised.plan import Plan, start_training
from kinlore.learn.supervised.scoring import Scored, score
from kinlore.learn.supervised.weights import load_state, state_of


class Fitting:
    def __init__(
        self, pickled_models: bytes, lr: float, batch_size: int, seed: int, device: str
    ) -> None:
        """The pickles hold a model, its loss, its plan, and the Dataset if that is random."""
        model, loss, plan, *random_dataset = unpickle(pickled_models)
        self.plan: Plan = plan
        self._dataset = random_dataset[0] if random_dataset else None
        self._loss = loss
        self._loss_state = loss.to(device) if isinstance(loss, nn.Module) else nn.Module()
        self._device, self._batch_size, self._seed = torch.device(device), batch_size, seed
        self._model = model.to(self._device)
        start_training(model)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimiser = torch.optim.Adam(trained, lr=lr)
        self._order = torch.Generator().manual_seed(seed)
        self.samples_seen = 0
        torch.manual_seed(seed)

    def train_epoch(self, pair: Pair, epoch: int, pulse: Callable[[], None]) -> float:
        """Return its mean loss."""
        seed_other_streams(self._seed, epoch)
        rows, total, counted = len(pair[0]), 0.0, 0
        order = torch.randperm(rows, generator=self._order)
        batches = (
            stored_batches(pair, order, self._batch_size)
            if self._dataset is None
            else drawn_batches(self._dataset, order, self._batch_size)
        )
        has_lone_row = rows % self._batch_size == 1 or self._dataset is not None
        if has_lone_row and not self.plan.takes_one_row:
            batches = without_lone_row(batches)
        for inputs, targets in batches:
            if (loss := self._step(inputs, targets)) is not None:
                total, counted = total + loss * len(inputs), counted + len(inputs)
            # An IterableDataset may give more rows than it did at first, or fewer.
            self.samples_seen = min(self.samples_seen + len(inputs), (epoch + 1) * rows)
            pulse()
        self.samples_seen = (epoch + 1) * rows
        if not counted:
            raise WorkError("An epoch had no target that the loss counts.", "bad_input")
        return total / counted

    def score(self, pair: Pair, pulse: Callable[[], None]) -> dict[str, float]:
        """Return the loss and, for classes, the accuracy. No training may follow."""

        def outputs() -> Iterator[Scored]:
            order = torch.arange(len(pair[0]))
            for inputs, targets in without_lone_row(stored_batches(pair, order, self._batch_size)):
                yield self._outputs(inputs), targets.to(self._device)
                pulse()

        self._model.eval()
        with torch.no_grad():
            metrics = score(outputs(), self._loss, self.plan)
        _check_finite(metrics["loss"])
        return metrics

    def weights(self) -> dict[str, Array]:
        return state_of(self._model)

    def state(self) -> dict[str, Array]:
        moments = {
            f"{index}/{name}": as_numpy(tensor)
            for index, own in self._optimiser.state_dict()["state"].items()
            for name, tensor in own.items()
        }
        return {
            **prefixed("model", self.weights()),
            **prefixed("optimiser", moments),
            **prefixed("loss", state_of(self._loss_state)),
            "order": self._order.get_state().numpy(),
            "stream": torch.get_rng_state().numpy(),
        }

    def load_state(self, arrays: Mapping[str, Array]) -> None:
        load_state(self._model, section("model", arrays))
        load_state(self._loss_state, section("loss", arrays))
        moments: dict[int, dict[str, Tensor]] = {}
        for key, array in section("optimiser", arrays).items():
            index, _, name = key.partition("/")
            moments.setdefault(int(index), {})[name] = torch.tensor(array)
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self._order.set_state(torch.tensor(arrays["order"]))
        torch.set_rng_state(torch.tensor(arrays["stream"]))

    def _outputs(self, inputs: Tensor) -> Any:
        return self._model(inputs.to(self._device).to(self.plan.input_type))

    def _step(self, inputs: Tensor, given: Tensor) -> float | None:
        """Return the loss, or None if the loss counts none of these targets."""
        call = self.plan.training
        outputs, targets = self._outputs(inputs), call.targets(given.to(self._device))
        loss = call(self._loss, outputs, targets)
        value, is_empty = loss.item(), False
        if math.isnan(value):
            with torch.no_grad(), LossTrace(targets) as trace:
                call(self._loss, outputs, targets)
            is_empty = any(term.divisor() == 0 for term in trace.terms)
        if not is_empty:
            _check_finite(value)
        self._optimiser.zero_grad()
        loss.backward()
        if is_empty:  # Where the targets' weights are all 0, the gradient is 0 / 0.
            for parameter in self._model.parameters():
                if parameter.grad is not None:
                    parameter.grad.nan_to_num_(0, 0, 0)
        self._optimiser.step()
        return None if is_empty else value


def _check_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise WorkError(
            "Learning diverged: the loss became NaN or infinite. Lower its lr.", "diverged"
        )
