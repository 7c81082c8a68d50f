"""Replay a function of tensors as a CUDA graph: one launch in place of one for each kernel."""

import functools
import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

# A replay runs the same kernels, but those that add atomically do so in any order.
_TOLERANCE, _ROUNDING = 0.01, 1e-6

# Given a function, returns what replays it, and the outputs that each replay overwrites.
Capture = Callable[[Callable[[], Any]], tuple[Callable[[], None], Any]]


class _Graph(NamedTuple):
    inputs: Any
    replay: Callable[[], None]
    outputs: Any

    def run(self, inputs: Any) -> Any:
        for own, given in zip(_tensors(self.inputs), _tensors(inputs), strict=True):
            own.copy_(given)
        self.replay()
        return _cloned(self.outputs)


class Captured:
    """Call it as the function. For each shape of inputs, the first call is eager, the second is
    also captured, and the third is run both ways and compared. Later calls only replay.

    The function may change the tensors of `state()` in place, and nothing else. What else it reads
    must stay at its address. If anything goes wrong, it stays eager, and `on_failure` is told why.
    """

    def __init__(
        self, function: Callable[..., Any], state: Callable[[], Sequence[Tensor]],
        capture: Capture, on_failure: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._function, self._state = function, state
        self._capture, self._on_failure = capture, on_failure
        self._calls = Counter[Any]()
        self._graphs: dict[Any, _Graph] = {}
        self._has_failed = False

    def __call__(self, *inputs: Any) -> Any:
        shapes = tuple(getattr(leaf, "shape", None) for leaf in tree_leaves(inputs))
        self._calls[shapes] += 1
        if self._has_failed or (calls := self._calls[shapes]) == 1:
            return self._function(*inputs)
        if calls > 3:
            return self._graphs[shapes].run(inputs)
        before = _cloned(self._state())
        try:
            return (self._add_graph if calls == 2 else self._check_graph)(shapes, inputs, before)
        except Exception as error:
            self._has_failed = True
            self._graphs.clear()
            self._on_failure(first_line(error))
        self._restore(before)
        return self._function(*inputs)

    def _add_graph(self, shapes: Any, inputs: Any, before: Sequence[Tensor]) -> Any:
        own = _cloned(inputs)
        self._graphs[shapes] = _Graph(own, *self._capture(lambda: self._function(*own)))
        self._restore(before)
        return self._function(*inputs)

    def _check_graph(self, shapes: Any, inputs: Any, before: Sequence[Tensor]) -> Any:
        """The inputs are new, so a number that the capture froze shows too."""
        expected = _cloned(self._function(*_cloned(inputs)))
        after = _cloned(self._state())
        self._restore(before)
        outputs = self._graphs[shapes].run(inputs)
        pairs = zip(_tensors(outputs), _tensors(expected), strict=True)
        changes = zip(self._state(), after, before, strict=True)
        if not (all(_agree(*pair) for pair in pairs) and all(_agree(*each) for each in changes)):
            raise ArithmeticError("a replay gave other numbers than an eager run")
        return outputs

    def _restore(self, before: Sequence[Tensor]) -> None:
        for tensor, saved in zip(self._state(), before, strict=True):
            tensor.copy_(saved)


def capture_on(device: torch.device, function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
    """A `Capture`. `torch.cuda.graph` would leave its own stream current after a failure."""
    gc.collect()  # Freeing an earlier graph during this capture would invalidate it.
    stream, graph = _side_stream(device), torch.cuda.CUDAGraph()
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            # The libraries set themselves up for a stream on its first use. A wait is refused
            # here, where that is harmless: within a capture it can break PyTorch's allocator.
            with _refusing_waits():
                function()
            stream.synchronize()
            torch.cuda.empty_cache()  # The graph has a pool of its own, and cannot free any later.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                return graph.replay, function()
            finally:
                graph.capture_end()
    finally:
        torch.cuda.synchronize(device)


def first_line(problem: object) -> str:
    return str(problem).strip().partition("\n")[0][:300]


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """The default stream cannot be captured, and cuBLAS keeps memory for each other one."""
    return torch.cuda.Stream(device)


@contextmanager
def _refusing_waits() -> Iterator[None]:
    usual = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # It warns that the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(usual)


def _agree(replayed: Tensor, eager: Tensor, before: Tensor | float = 0.0) -> bool:
    """Measured against the change, since a weight that never moved would still be close."""
    if not eager.is_floating_point():
        return replayed.equal(eager)
    allowed = _TOLERANCE * (eager - before).norm() + _ROUNDING * eager.norm()
    return bool((replayed - eager).norm() <= allowed)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _cloned(tree: Any) -> Any:
    return tree_map_only(Tensor, Tensor.clone, tree)
