"""Train one supervised model, exactly as a plain PyTorch loop with the same seed would."""

import math
import pickle
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array, prefixed, section
from kinlore.learn.fitting.data import Pair, as_tensors, batches
from kinlore.learn.fitting.losses import is_cross_entropy, without_broadcasting
from kinlore.learn.fitting.models import as_array, for_model, load_weights, weights_of


class Fitting:
    def __init__(self, parcel: bytes, lr: float, batch_size: int, seed: int, device: str) -> None:
        """The parcel comes from this slot's own caller, and never from a file or a stranger."""
        model, loss = pickle.loads(parcel)
        self._loss = without_broadcasting(loss.to(device) if isinstance(loss, nn.Module) else loss)
        self._device, self._batch_size = torch.device(device), batch_size
        self._model = model.to(self._device)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimiser = torch.optim.Adam(trained, lr=lr)
        self._order = torch.Generator().manual_seed(seed)
        self.samples_seen = 0
        torch.manual_seed(seed)

    def train_epoch(self, pair: Pair, pulse: Callable[[], None]) -> float:
        """Return its mean loss."""
        self._model.train()
        total, count = torch.zeros((), device=self._device), len(pair[0])
        order = torch.randperm(count, generator=self._order)
        for inputs, targets in batches(as_tensors(pair), order, self._batch_size):
            loss = self._loss(self._outputs(inputs), targets.to(self._device))
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            total += loss.detach() * len(inputs)
            self.samples_seen += len(inputs)
            pulse()
        return _finite(float(total) / count)

    def score(self, pair: Pair, pulse: Callable[[], None]) -> dict[str, float]:
        """Return the mean loss and, for classes, the accuracy."""
        self._model.eval()
        count, total, right = len(pair[0]), 0.0, []
        with torch.no_grad():
            for inputs, on_host in batches(as_tensors(pair), torch.arange(count), self._batch_size):
                outputs, targets = self._outputs(inputs), on_host.to(self._device)
                total += float(self._loss(outputs, targets)) * len(inputs)
                if is_cross_entropy(self._loss) and targets.ndim < outputs.ndim:
                    right.append((outputs.argmax(1) == targets).flatten())
                pulse()
        accuracy = {"accuracy": float(torch.cat(right).double().mean())} if right else {}
        return {"loss": _finite(total / count)} | accuracy

    def weights(self) -> dict[str, Array]:
        return weights_of(self._model)

    def state(self) -> dict[str, Array]:
        moments = {
            f"{index}/{name}": as_array(tensor)
            for index, own in self._optimiser.state_dict()["state"].items()
            for name, tensor in own.items()
        }
        streams = {
            "order": self._order.get_state().numpy(),
            "stream": torch.get_rng_state().numpy(),
        }
        return prefixed("model", self.weights()) | prefixed("optimiser", moments) | streams

    def load_state(self, arrays: Mapping[str, Array]) -> None:
        load_weights(self._model, section("model", arrays))
        moments: dict[int, dict[str, Tensor]] = {}
        for key, array in section("optimiser", arrays).items():
            index, _, name = key.partition("/")
            moments.setdefault(int(index), {})[name] = torch.tensor(array)
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self._order.set_state(torch.tensor(arrays["order"]))
        torch.set_rng_state(torch.tensor(arrays["stream"]))

    def _outputs(self, inputs: Tensor) -> Tensor:
        return self._model(for_model(inputs.to(self._device), self._model))


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise WorkError(
            "Learning diverged: the loss became NaN or infinite. Lower its lr.", "diverged"
        )
    return loss
