"""See which of PyTorch's functions a loss calls, since the user's function may wrap any of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

OF_CLASSES = ("cross_entropy", "nll_loss", "multi_margin_loss")
BINARY = ("binary_cross_entropy", "binary_cross_entropy_with_logits")
ELEMENTWISE = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", *BINARY)
_SOFTMAXES = ("softmax", "log_softmax", "logsumexp")


@dataclass(frozen=True, slots=True)
class Term:
    """One call of one of PyTorch's losses, on the targets or on something made of them."""

    name: str
    outputs: Tensor
    targets: Tensor
    options: Mapping[str, Any]

    @property
    def has_class_indices(self) -> bool:
        return self.name in OF_CLASSES and self.targets.ndim < self.outputs.ndim

    @property
    def ignored_class(self) -> int:
        return int(self.options.get("ignore_index", -100))

    def divisor(self) -> float | None:
        """Return what its mean divides by, where that is not the number of targets."""
        if not self.has_class_indices or self.options.get("reduction") != "mean":
            return None
        counted = self.targets[self.targets != self.ignored_class]
        weight = None if self.name == "multi_margin_loss" else self.options.get("weight")
        return float(len(counted) if weight is None else weight[counted].sum())

    def hits(self) -> Tensor | None:
        """Return, for each target that counts, whether it was predicted."""
        outputs, targets = self.outputs, self.targets
        if self.name in BINARY:
            return (outputs > (0 if self.name.endswith("logits") else 0.5)) == (targets > 0.5)
        if self.name not in OF_CLASSES:
            return None
        axis = min(1, outputs.ndim - 1)
        if self.has_class_indices:
            return (outputs.argmax(axis) == targets)[targets != self.ignored_class]
        return (outputs.argmax(axis) == targets.argmax(axis))[targets.sum(axis) > 0]


class LossTrace(TorchFunctionMode):
    def __init__(self, targets: Tensor) -> None:
        super().__init__()
        self.terms: list[Term] = []
        self.softmax_input: Tensor | None = None  # The first, which a hand-written loss has.
        self.most_values = 0  # In any tensor that the loss made.
        self._of_targets = {id(targets): targets}

    def check_call(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], term: Term | None
    ) -> None:
        """Called before each of PyTorch's functions."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # fmt: skip
        name, kwargs, term = name_of(func), kwargs or {}, None
        if name in (*OF_CLASSES, *ELEMENTWISE) and len(args) > 1:
            if id(args[1]) in self._of_targets:
                self.terms.append(term := Term(name, args[0], args[1], kwargs))
        elif name in _SOFTMAXES and args and self.softmax_input is None:
            self.softmax_input = args[0]
        self.check_call(name, args, kwargs, term)
        result = func(*args, **kwargs)
        made = tensors_in(result)
        self.most_values = max([self.most_values, *map(torch.numel, made)])
        if any(id(given) in self._of_targets for given in tensors_in((args, kwargs))):
            self._of_targets |= {id(tensor): tensor for tensor in made}
        return result


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", "")).strip("_")


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def bytes_in(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))
