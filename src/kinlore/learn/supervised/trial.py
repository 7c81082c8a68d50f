"""Try a copy of a model on a batch, to find how it takes the data, or why it cannot."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from kinlore.base.errors import InputError
from kinlore.learn.supervised.batches import as_tensors
from kinlore.learn.supervised.data import Pair, lost_in_float32
from kinlore.learn.supervised.fingerprint import hash_of
from kinlore.learn.supervised.loss_checks import CheckedTrace, Meaningless, Misshapen
from kinlore.learn.supervised.loss_trace import Term, bytes_in, name_of, tensors_in
from kinlore.learn.supervised.losses import LOSSES, Loss
from kinlore.learn.supervised.plan import LossCall, Plan, start_training

_NARROW_TYPES = (torch.uint8, torch.int8, torch.int16)
_FAILURES = (Exception, Misshapen, Meaningless)


class Trial:
    def __init__(
        self, name: str, model: nn.Module, loss: Loss, pairs: Sequence[Pair], batch_size: int
    ) -> None:
        """It changes `model` and `loss`."""
        self.activation_bytes, self.output_bytes_per_row, self.seconds_per_batch = 0, 0, 0.0
        self.terms: list[Term] = []  # Of the loss, in evaluation.
        self._name, self._model, self._loss, self._pairs = name, model, loss, pairs
        self._all_targets = [pair[1] for pair in pairs]
        self._inputs, self._targets = (part[:batch_size] for part in as_tensors(pairs[0]))
        self._type = self._inputs.dtype

    @torch.enable_grad()
    def run(self) -> Plan:
        model, loss = self._model, self._loss
        start_training(model)
        modes = {module: module.training for module in model.modules()}
        state = hash_of(loss, model)
        model.eval()
        self._choose_input_type()
        self._measure()
        evaluated = self._outputs(self._inputs)
        for module, mode in modes.items():
            module.training = mode
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError(f"The model '{self._name}' has no parameter to train.")
        trained = self._outputs_in_training(evaluated)
        has_extras = isinstance(evaluated, Tensor) and not isinstance(trained, Tensor)
        parts = tensors_in(trained) if has_extras else []
        main = next((i for i, part in enumerate(parts) if part.shape == evaluated.shape), None)
        training, trace = self._choose_call(trained, main, learns=True)
        takes_one_row = self._takes_one_row(training)
        model.eval()
        if has_extras:
            own = [term for term in trace.terms if main is not None and term.outputs is parts[main]]
            scoring, trace = self._choose_call_without_extras(own)
        else:
            scoring, trace = self._choose_call(self._outputs(self._inputs), None, learns=False)
        self.terms = trace.terms
        joins_batches, is_sum = self._try_rows_twice(scoring)
        can_resume = isinstance(loss, nn.Module) or hash_of(loss, model) == state
        return Plan(self._type, training, scoring, takes_one_row, joins_batches, is_sum, can_resume)

    def _outputs(self, inputs: Tensor) -> Any:
        return self._model(inputs.to(self._type, copy=True))  # It may change them in place.

    def _choose_input_type(self) -> None:
        """The inputs stay as they are if the model takes them so."""
        model, given = self._model, self._inputs.dtype
        floats = (p.dtype for p in model.parameters() if p.is_floating_point())
        own = next(floats, torch.float32)
        whole = [] if given.is_floating_point else [torch.int64]
        errors = {}
        for self._type in dict.fromkeys([given, *whole, own, torch.float32]):
            guard = _NoOverflow() if self._type in _NARROW_TYPES else contextlib.nullcontext()
            try:
                with torch.no_grad(), guard:
                    self._outputs(self._inputs)
            except Exception as error:
                errors[self._type] = error
                continue
            if self._type == torch.float32 and (lost := lost_in_float32(self._pairs[0][0])):
                raise InputError(
                    f"The model '{self._name}' takes float32, which cannot hold its inputs: "
                    f"{lost}. Centre and scale that column, or use model.double()."
                )
            return
        looks_up = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in model.modules())
        first = next((p for p in model.parameters() if not is_lazy(p) and p.ndim > 1), None)
        weights = (
            "" if first is None else f" Its first weights have the shape {tuple(first.shape)}."
        )
        raise InputError(
            f"The model '{self._name}' cannot take inputs of shape {tuple(self._inputs.shape)}."
            f"{weights} {errors[torch.int64 if looks_up and whole else own]}"
        )

    def _measure(self) -> None:
        sizes: list[int] = []
        seconds = []
        with contextlib.ExitStack() as hooks, torch.no_grad():
            for module in self._model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(
                        module.register_forward_hook(lambda _, __, out: sizes.append(bytes_in(out)))
                    )
            for _ in range(3):
                sizes.clear()
                began = time.perf_counter()
                outputs = self._outputs(self._inputs)
                seconds.append(time.perf_counter() - began)
        self.seconds_per_batch = min(seconds)
        self.activation_bytes = sum(sizes)
        self.output_bytes_per_row = bytes_in(outputs) // len(self._inputs)

    def _outputs_in_training(self, evaluated: Any) -> Any:
        try:
            return self._outputs(self._inputs)
        except Exception as error:
            if len(self._inputs) == 1 and "more than 1 value" in str(error):
                raise InputError(
                    f"The model '{self._name}' has a BatchNorm, which cannot train on batches of "
                    "one row. Raise its batch_size."
                ) from None
        return evaluated  # Its unit will fail with the traceback, and the others go on.

    def _choose_call(
        self, outputs: Any, main: int | None, learns: bool
    ) -> tuple[LossCall, CheckedTrace]:
        try:
            return self._first_that_works(self._calls(outputs, main), outputs, learns)
        except _FAILURES as error:
            gives = (
                f"outputs of shape {tuple(outputs.shape)}"
                if isinstance(outputs, Tensor)
                else f"a {type(outputs).__name__}"
            )
            raise InputError(
                f"The model '{self._name}' gives {gives}{'' if learns else ' after eval()'}, which "
                f"its loss cannot compare with targets of shape {tuple(self._targets.shape)}: "
                f"{str(error).rstrip('.')}."
            ) from None

    def _choose_call_without_extras(self, terms: list[Term]) -> tuple[LossCall, CheckedTrace]:
        """`terms` are those that the loss made of the main output in training."""
        outputs = self._outputs(self._inputs)
        calls = list(self._calls(outputs, None))
        calls += [
            dataclasses.replace(call, main_term=term.name, options=term.options)
            for term in terms[:1]
            for call in calls
        ]
        try:
            return self._first_that_works(iter(calls), outputs, False, not_a_tuple=outputs)
        except _FAILURES as error:
            raise InputError(
                f"The model '{self._name}' gives several outputs in training and one after eval(), "
                f"and its loss must take both, since it also scores the model: {error}"
            ) from None

    def _calls(self, outputs: Any, main: int | None) -> Iterator[LossCall]:
        """Return the ways to call the loss, the nearest to what the user gave first."""
        given, tensors = self._targets, tensors_in(outputs)
        shapes = [tuple(given.shape[1:])]
        for shape in (tensor.shape for tensor in tensors):
            # As the outputs are, or as their classes are. Only axes of length 1 come and go.
            fitting = (tuple(shape[1:]), tuple(shape[2:]))
            shapes += [each for each in fitting if _squeezed(each) == _squeezed(shapes[0])]
        own = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
        if given.dtype == torch.float64:
            is_kept = own != torch.float32 or lost_in_float32(self._all_targets[0])
            types = [given.dtype, own] if is_kept else [own, given.dtype]
        elif given.is_floating_point():
            types = [torch.promote_types(given.dtype, own), given.dtype, own]
        else:
            types = [given.dtype if given.dtype == torch.bool else torch.int64, own]
        chosen: list[int | None] = [None] if main is None else [None, main]
        if self._loss in LOSSES.values() and not isinstance(outputs, Tensor):
            if main is None:
                raise ValueError("it takes one tensor, so give a function of your own as the loss")
            chosen = [main]
        for output, shape in itertools.product(chosen, dict.fromkeys(shapes)):
            for dtype in dict.fromkeys(types):
                yield LossCall(dtype, shape, output)
            if all((np.trunc(part) == part).all() for part in self._all_targets):
                yield LossCall(torch.int64, shape, output)

    def _first_that_works(
        self, calls: Iterator[LossCall], outputs: Any, learns: bool, not_a_tuple: Any = None
    ) -> tuple[LossCall, CheckedTrace]:
        errors: list[BaseException] = []
        for call in calls:
            try:
                value, trace = self._call(call, outputs, self._targets, not_a_tuple)
                if learns:
                    _check_gradient(value, outputs)
                return call, trace
            except (Exception, Misshapen) as error:
                errors.append(error)
        raise next((error for error in errors if isinstance(error, Misshapen)), errors[0])

    def _call(
        self, call: LossCall, outputs: Any, given: Tensor, not_a_tuple: Any = None
    ) -> tuple[Tensor, CheckedTrace]:
        targets = call.targets(given).clone()
        with CheckedTrace(targets, self._all_targets, not_a_tuple) as trace:
            value = call(self._loss, outputs, targets)
        if not isinstance(value, Tensor):
            raise ValueError(f"the loss must be a tensor, not a {type(value).__name__}")
        if value.numel() != 1:
            raise ValueError("the loss must be one number")
        return value, trace

    def _takes_one_row(self, call: LossCall) -> bool:
        try:
            value, _ = self._call(call, self._outputs(self._inputs[:1]), self._targets[:1])
        except _FAILURES:
            return False
        return math.isfinite(value.item())  # The deviation of one row is NaN.

    def _try_rows_twice(self, call: LossCall) -> tuple[bool, bool]:
        """Return whether batches can be joined, and whether the loss sums."""
        half = (len(self._inputs) + 1) // 2
        inputs, targets = self._inputs[:half], self._targets[:half]
        try:
            doubled = self._outputs(torch.cat([inputs, inputs]))
            twice, wide = self._call(call, doubled, torch.cat([targets, targets]))
            outputs = self._outputs(inputs)
            once, narrow = self._call(call, outputs, targets)
        except _FAILURES:
            return False, False
        is_sum = bool(once.item()) and math.isclose(twice.item(), 2 * once.item(), rel_tol=1e-3)
        are_rows = all(
            isinstance(leaf, Tensor) and leaf.shape[:1] == (rows,)
            for each, rows in ((outputs, half), (doubled, 2 * half))
            for leaf in tree_leaves(each)
        )
        # A loss over pairs of rows would fill the memory.
        if not are_rows or wide.most_values > 3 * narrow.most_values:
            return False, is_sum
        try:  # The loss may read what the model kept of its last batch.
            again, _ = self._call(call, doubled, torch.cat([targets, targets]))
            self._outputs(self._inputs[-2 * half :].flip(0))
            later, _ = self._call(call, doubled, torch.cat([targets, targets]))
        except _FAILURES:
            return False, is_sum
        return all(v.allclose(twice, equal_nan=True) for v in (again, later)), is_sum


class _NoOverflow(TorchFunctionMode):
    """In uint8, `pixels - 128` wraps around. Such a model is given wider numbers."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # fmt: skip
        result = func(*args, **kwargs or {})
        is_arithmetic = name_of(func) in ("add", "sub", "rsub", "mul", "neg", "pow", "square")
        if is_arithmetic and getattr(result, "dtype", None) in _NARROW_TYPES:
            raise OverflowError
        return result


def _check_gradient(value: Tensor, outputs: Any) -> None:
    if not value.requires_grad:
        raise Meaningless("the loss has no gradient, so nothing would be learned")
    if parts := [part for part in tensors_in(outputs) if part.requires_grad]:
        torch.autograd.grad(value, parts, allow_unused=True, retain_graph=True)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
