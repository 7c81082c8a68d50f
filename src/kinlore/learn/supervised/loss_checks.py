"""Refuse a loss that PyTorch would compute, although it means nothing for these outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.learn.supervised.loss_trace import BINARY, ELEMENTWISE, OF_CLASSES, LossTrace, Term

_BROADCASTING = (
    *("add", "sub", "subtract", "rsub", "mul", "multiply", "div", "divide", "truediv", "pow"),
    *("true_divide", "maximum", "minimum", "max", "min", "xlogy", "broadcast_tensors", "dist"),
    *("kl_div", "poisson_nll_loss", "soft_margin_loss", "hinge_embedding_loss"),
)
_ONE_CLASS = (
    "a softmax over one output is always 1, so nothing would be learned. Use loss='mse' for "
    "values, loss='binary_cross_entropy' for labels of 0 and 1, or an output for each class"
)


class Meaningless(BaseException):
    """No type or shape of the targets would help. No Exception, which a loss might swallow."""


class Misshapen(BaseException):
    """The loss would pair the wrong values."""


class CheckedTrace(LossTrace):
    def __init__(
        self, targets: Tensor, all_targets: Sequence[Array], not_a_tuple: Tensor | None = None
    ) -> None:
        """`not_a_tuple` is an output in whose place training gives a tuple."""
        super().__init__(targets)
        self._targets, self._all_targets, self._not_a_tuple = targets, all_targets, not_a_tuple

    def check_call(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], term: Term | None
    ) -> None:
        splits = name in ("unbind", "iter") or (name == "getitem" and isinstance(args[1], int))
        if splits and args and args[0] is self._not_a_tuple:
            raise Misshapen("it takes the rows for the parts of a tuple")
        if name in ("softmax", "log_softmax") and args and args[0].requires_grad:
            axis = args[1] if len(args) > 1 else kwargs.get("dim")
            if isinstance(axis, int) and axis and args[0].shape[axis] == 1:
                raise Meaningless(_ONE_CLASS)
        if len(args) > 1 and isinstance(args[0], Tensor) and isinstance(args[1], Tensor):
            self._check_pairing(name, args[0], args[1])
        if term is None:
            return
        if term.name in OF_CLASSES and term.outputs.shape[1:2] == (1,):
            raise Meaningless(_ONE_CLASS)
        if term.name == "nll_loss" and term.outputs.ndim > 1 and term.outputs.max() > 1e-4:
            raise Meaningless(
                "NLLLoss takes log-probabilities. End the model with LogSoftmax, or use "
                "loss='cross_entropy'"
            )
        given = self._targets.flatten().double()
        if term.targets.flatten().double().equal(given):  # So all the data can be judged.
            for targets in self._all_targets:
                _check_targets(term, targets, self._targets.shape)

    def _check_pairing(self, name: str, one: Tensor, other: Tensor) -> None:
        if name in ELEMENTWISE:
            is_wrong = one.squeeze().shape != other.squeeze().shape or (
                one.shape != other.shape and len(self._targets) > 1
            )
        else:
            # A loss over pairs of rows compares outputs with outputs, or adds the axes itself.
            is_wrong = (
                name in _BROADCASTING
                and one.requires_grad != other.requires_grad
                and one.ndim != other.ndim
                and one.shape[:1] == other.shape[:1] == self._targets.shape[:1]
                and torch.broadcast_tensors(one, other)[0].numel() > max(one.numel(), other.numel())
            )
        if is_wrong:
            raise Misshapen(
                f"it would broadcast {tuple(one.shape)} against {tuple(other.shape)}, and so "
                "compare values that do not belong together"
            )


def _check_targets(term: Term, targets: Array, batch_shape: Sequence[int]) -> None:
    low, high = float(targets.min()), float(targets.max())
    if term.name in BINARY:
        if low < 0 or high > 1:
            raise Meaningless(f"they run from {low:g} to {high:g}, and it needs 0 to 1")
    elif term.has_class_indices and term.outputs.ndim > 1:
        if term.targets.shape != (term.outputs.shape[0], *term.outputs.shape[2:]):
            return
        classes, count = np.unique(targets), term.outputs.shape[1]
        classes = classes[classes.astype(float) != term.ignored_class].astype(float)
        if not len(classes):
            raise Meaningless("it ignores every one of them")
        if (classes % 1).any():
            raise Meaningless("they are not whole numbers, so not classes. Try loss='mse'")
        if classes[0] < 0 or classes[-1] >= count:
            raise Meaningless(
                f"they run from {classes[0]:g} to {classes[-1]:g}, and it has "
                f"classes 0 to {count - 1}"
            )
    elif term.name == "cross_entropy" and batch_shape == term.outputs.shape == term.targets.shape:
        sums = targets.sum(axis=min(1, targets.ndim - 1), dtype=float)
        if low < 0 or not high or ((abs(sums - 1) > 0.02) & (sums != 0)).any():
            raise Meaningless(
                "they are neither classes nor probabilities that add up to 1. Use "
                "loss='binary_cross_entropy' for several labels a row, or loss='mse' for values"
            )
