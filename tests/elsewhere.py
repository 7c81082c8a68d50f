"""A device that is not the CPU, for machines that have none.

Its tensors compute on the CPU, but keep a GPU's rules: they do not mix with the host's, give no
NumPy view, and multiply no integer matrices. Each copy to or from it is counted.

It captures graphs by CUDA's rules too. A replay runs no Python: it repeats the same operations on
the same memory, with the same constants. A wait or a copy within a capture is an error.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
_TAKE_HOST_TENSORS = {aten.copy_.default, aten._to_copy.default}
_WAIT_FOR_VALUES = {aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default}
_PRODUCTS = {aten.mm.default, aten.bmm.default, aten.mv.default, aten.baddbmm.default}
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        remote = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(),
            dtype=values.dtype, device=DEVICE,
        )  # fmt: skip
        remote.values_on_host = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("used outside `elsewhere()`")

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.values_on_host = other.values_on_host

    def __repr__(self):
        return f"Remote({self.values_on_host})"


class _Mode(TorchDispatchMode):
    transfers = launches = replays = 0
    _tape = None

    def capture(self, function):
        self._tape = tape = []
        try:
            outputs = function()
        finally:
            self._tape = None

        def replay():
            self.launches, self.replays = self.launches + 1, self.replays + 1
            with _disable_current_modes():
                for func, args, options, result in tape:
                    fresh = func(*args, **options)
                    if not func._schema.is_mutable:
                        for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                            if old is not None:
                                old.copy_(new)

        return replay, outputs

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        remote = any(isinstance(tensor, Remote) for tensor in tensors)
        target = kwargs.get("device")
        if not remote and target != DEVICE:
            return func(*args, **kwargs)
        on_host = [t for t in tensors if not isinstance(t, Remote) and t.ndim]
        if on_host and remote and func not in _TAKE_HOST_TENSORS:
            raise RuntimeError(f"{func} was given tensors on two devices")
        if func in _PRODUCTS and not tensors[0].is_floating_point():
            raise RuntimeError(f"{func} takes no integers on a GPU")
        by_mask = func in _INDEXING and any(
            t.dtype == torch.bool for t in tree_leaves(args[1]) if t is not None
        )
        leaves = target is not None and target != DEVICE
        is_transfer = bool(on_host) or leaves or by_mask or func in _WAIT_FOR_VALUES
        if is_transfer and self._tape is not None:
            raise RuntimeError(f"{func} is not permitted when a stream is capturing")
        self.transfers += is_transfer
        plain, options = tree_map_only(Remote, lambda t: t.values_on_host, (args, kwargs))
        options |= {"device": "cpu"} if target else {}
        result = func(*plain, **options)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.launches += 1
            if self._tape is not None:
                self._tape.append(
                    tree_map_only(torch.Tensor, torch.detach, (func, plain, options, result))
                )
        if leaves or (func is aten.copy_.default and not isinstance(args[0], Remote)):
            return result
        wrapped = tree_map_only(torch.Tensor, Remote, result)
        return return_and_correct_aliasing(func, args, kwargs, wrapped) if remote else wrapped


@contextmanager
def elsewhere():
    # Views of a tensor subclass cannot be made in inference mode.
    with mock.patch("torch.inference_mode", torch.no_grad), _Mode() as mode:
        yield mode
