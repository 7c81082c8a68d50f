"""Copy a user's objects, and pack them for a slot, even where PyTorch alone refuses to."""

import contextlib
import copy
import functools
import io
import pickle
import sys
from types import ModuleType
from typing import IO, Any

import cloudpickle
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from kinlore.learn.supervised.fingerprint import Walk, is_users


def copy_of(model: nn.Module) -> nn.Module:
    """Return a copy on the CPU, which shares the user's functions and so can be saved."""
    copied: dict[int, Any] = {}
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):  # Its own copy's weights cannot be trained.
            copied[id(module)] = _load_script(_saved_script(module))
        for value in (*vars(module).values(), *module.buffers(recurse=False)):
            if isinstance(value, nn.UninitializedBuffer):
                copied[id(value)] = nn.UninitializedBuffer(dtype=value.dtype)  # type: ignore[call-arg]
            elif isinstance(value, Tensor) and not value.is_leaf:  # Such as a pruned weight.
                copied[id(value)] = value.detach().clone()
    return copy.deepcopy(model, copied).cpu()


def copy_together(*things: Any) -> Any:
    """Copy functions too, so that a loss which reads the model reads the copy."""
    kept: list[Any] = []

    class Keeper(_Pickler):
        def persistent_id(self, thing: Any) -> int | None:
            # Loading a class in the process that defined it would rewrite the user's own.
            if isinstance(thing, type | ModuleType):
                kept.append(thing)
                return len(kept) - 1
            return None

    class Finder(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return kept[index]

    return Finder(io.BytesIO(_dump(things, Keeper))).load()[0]


def pickle_for_slot(*things: Any) -> bytes:
    """The user's own code goes by value, since a slot cannot import a script or a notebook."""
    return _dump(things, _Pickler)


def unpickle(pickled_models: bytes) -> list[Any]:
    """Return the objects of all the pickles. They come from this slot's own caller, and never from
    a file or an untrusted host.
    """
    file, found = io.BytesIO(pickled_models), []
    while file.tell() < len(pickled_models):
        things, imported = pickle.load(file)
        found += things
        for name, module in imported.items():
            vars(sys.modules.setdefault(name, module)).update(vars(module))
    return found


def _dump(things: tuple[Any, ...], pickler: type["_Pickler"]) -> bytes:
    walk = Walk()
    walk.describe(things)
    walk.finish()
    with contextlib.ExitStack() as stack:
        own = walk.homes - cloudpickle.list_registry_pickle_by_value()
        for module in filter(None, map(sys.modules.get, own)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler(packed := io.BytesIO(), walk).dump((things, walk.imported))
    return packed.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], walk: Walk) -> None:
        super().__init__(file)
        self._used = walk.used

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType) and thing in self._used:
            # Only what is read of it, and as its state, since a package and its parts form a ring.
            place = {n: v for n, v in vars(thing).items() if n in ("__file__", "__package__")}
            return ModuleType, (thing.__name__,), self._used[thing] | place
        if isinstance(thing, functools._lru_cache_wrapper) and is_users(thing.__module__):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        if isinstance(thing, nn.UninitializedBuffer | nn.UninitializedParameter):
            return type(thing), (thing.requires_grad, None, thing.dtype)
        if isinstance(thing, Tensor) and not (thing.is_cpu and thing.is_leaf):
            if isinstance(thing, nn.Parameter):
                return nn.Parameter, (thing.detach().cpu(), thing.requires_grad)
            return thing.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if isinstance(thing, nn.Parameter) and thing._backward_hooks:  # PyTorch would drop them.
            hooks = list(thing._backward_hooks.values())
            return nn.Parameter, (thing.detach(), thing.requires_grad), hooks, None, None, _hook
        if isinstance(thing, torch.jit.ScriptModule):
            return _load_script, (_saved_script(thing),)
        if isinstance(thing, nn.Module) and parametrize.is_parametrized(thing):
            # Its class was made on the spot, which stops only the standard pickler.
            plain: Any = parametrize.type_before_parametrizations(thing)
            return object.__new__, (type(thing),), plain.__getstate__(thing)
        return super().reducer_override(thing)


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _hook(parameter: Tensor, hooks: list[Any]) -> None:
    for hook in hooks:
        parameter.register_hook(hook)


def _saved_script(module: torch.jit.ScriptModule) -> bytes:
    torch.jit.save(module, saved := io.BytesIO())
    return saved.getvalue()


def _load_script(saved: bytes) -> Any:
    return torch.jit.load(io.BytesIO(saved), map_location="cpu")
