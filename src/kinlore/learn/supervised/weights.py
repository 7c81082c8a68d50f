"""All that training changes in a module, as named arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from kinlore.base.tensors import Array, prefixed, section
from kinlore.learn.supervised.data import as_numpy

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """Leave out the mode, and PyTorch's tables of layers and hooks."""
    return {name: value for name, value in vars(module).items() if name not in _OF_EVERY_MODULE}


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Return its `state_dict`, and then the tensors which that leaves out."""
    saved = model.state_dict(keep_vars=True)
    found = saved | prefixed("tensor", {n: v for n, v in _loose(model) if n not in saved})
    return {name: t for name, t in found.items() if isinstance(t, Tensor) and not is_lazy(t)}


def state_of(model: nn.Module) -> dict[str, Array]:
    """Numbers are kept too, such as a count of steps that a schedule follows."""
    numbers = {n: np.array(v) for n, v in _loose(model) if type(v) in (bool, int, float)}
    return {
        name: as_numpy(tensor)
        for name, tensor in tensors_of(model).items()
        if tensor.layout == torch.strided and tensor.dtype != torch.complex128
    } | prefixed("number", {n: array for n, array in numbers.items() if array.dtype != object})


def load_state(model: nn.Module, arrays: Mapping[str, Array]) -> nn.Module:
    saved = model.state_dict()
    model.load_state_dict(saved | {n: torch.tensor(a) for n, a in arrays.items() if n in saved})
    modules = dict(model.named_modules(remove_duplicate=False))
    device = next(iter(tensors_of(model).values()), torch.empty(0)).device
    for key, array in arrays.items():
        if key in saved or key.startswith("number/"):
            continue
        path, _, name = key.removeprefix("tensor/").rpartition(".")
        old, new = getattr(modules[path], name, None), torch.tensor(array, device=device)
        is_narrow = isinstance(old, Tensor) and old.dtype == torch.bfloat16
        setattr(modules[path], name, new.bfloat16() if is_narrow else new)
    for key, array in section("number", arrays).items():
        path, _, name = key.rpartition(".")
        vars(modules[path])[name] = array.item()
    return model


def _loose(model: nn.Module) -> Iterator[tuple[str, Any]]:
    for path, module in model.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):
            for name, value in (attributes_of(module) | module._buffers).items():
                yield f"{path}.{name}".lstrip("."), value
