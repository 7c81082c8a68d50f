"""A hash of all that decides how a model trains, apart from its weights and its options."""

import argparse
import contextlib
import dis
import functools
import hashlib
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from kinlore.learn.fitting.losses import Loss
from kinlore.learn.fitting.parcel import code_of, is_users

_CONTAINERS = (
    *(tuple, list, dict, SimpleNamespace, argparse.Namespace),
    *(CodeType, functools.partial, staticmethod, classmethod, property),
)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_NOT_CODE = ("__module__", "__doc__", "__firstlineno__", "__slotnames__")


def fingerprint(model: nn.Module, loss: Loss) -> str:
    """It is the same in another process, so it holds no address, and no tensor that a script
    may have drawn at random.
    """
    describe = _Describer().describe
    layers = [
        describe(type(module)) + describe(_settings(module)) + _script(module)
        for module in model.modules()
    ]
    shapes = [(n, tuple(p.shape), p.requires_grad) for n, p in model.named_parameters()]
    parts = [layers, shapes, describe(list(code_of(model, loss))), describe(loss)]
    if isinstance(loss, nn.Module):  # Its tensors, such as the classes' weights, are settings.
        parts += [describe(_settings(loss)), repr([t.tolist() for t in loss.state_dict().values()])]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _settings(module: nn.Module) -> dict[str, Any]:
    """Leave out the mode, and PyTorch's tables of layers and hooks."""
    return {name: value for name, value in vars(module).items() if name not in _OF_EVERY_MODULE}


def _script(module: nn.Module) -> str:
    is_script = isinstance(module, torch.jit.ScriptModule)
    return getattr(module, "code", "") if is_script else ""


class _Describer:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}  # A function may name itself.

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | str | bytes | torch.dtype):
            return repr(value)
        if _has_parts(value):
            if id(value) not in self._seen:
                self._seen[id(value)] = value, ""  # Kept alive, so that no other gets its id.
                parts = repr(list(map(self.describe, _parts(value))))
                self._seen[id(value)] = value, hashlib.sha256(parts.encode()).hexdigest()
            return self._seen[id(value)][1]
        return str(getattr(value if callable(value) else None, "__name__", type(value).__name__))


def _has_parts(value: Any) -> bool:
    if isinstance(value, FunctionType | type):
        return is_users(value)
    is_record = hasattr(value, "__dict__") and is_users(type(value))
    return isinstance(value, _CONTAINERS) or (is_record and not isinstance(value, nn.Module))


def _parts(value: Any) -> list[Any]:
    match value:
        case tuple() | list():
            return list(value)
        case dict():
            return list(value.items())
        case type():
            return [value.__qualname__, *(v for n, v in vars(value).items() if n not in _NOT_CODE)]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case FunctionType():
            shared = list(map(_contents, value.__closure__ or ()))
            shared += [value.__globals__.get(name) for name in _names(value.__code__)]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *shared]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
    return [type(value), vars(value)]


def _contents(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):  # Its variable has no value yet.
        return cell.cell_contents


def _names(code: CodeType) -> Iterator[str]:
    """Return the global names that it reads."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
