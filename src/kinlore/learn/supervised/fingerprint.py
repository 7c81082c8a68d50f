"""Walk all that a model, a loss or a Dataset can reach: hash it, and list the user's code in it."""

import argparse
import contextlib
import dis
import functools
import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from kinlore.learn.supervised.losses import Loss
from kinlore.learn.supervised.weights import attributes_of, tensors_of

_NOT_CODE = ("__module__", "__doc__", "__firstlineno__", "__slotnames__")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_KNOWN_PACKAGES = frozenset({"kinlore", "torch", "numpy", *sys.stdlib_module_names})
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def fingerprint(model: nn.Module, loss: Loss, *more: Any) -> str:
    """Return a hash of all that decides how a model trains, apart from its own tensors and its
    options. It is the same in another process, so it holds no address.
    """
    walk, modules = Walk(model), list(model.modules())
    describe = walk.describe
    layers = [
        describe(type(module)) + describe(attributes_of(module)) + _script(module)
        for module in modules
    ]
    shapes = [
        (name, None if nn.parameter.is_lazy(p) else tuple(p.shape), p.requires_grad)
        for name, p in model.named_parameters()
    ]
    classes = dict.fromkeys(base for module in modules for base in type(module).__mro__)
    code = [*classes, loss if hasattr(loss, "__code__") else type(loss)]
    parts = [layers, shapes, describe(code), describe(loss)]
    for index, module in enumerate(modules):
        if (hooks := _hooks(module)) or not module.training:
            parts.append(describe([index, module.training, hooks]))
    parts += [describe(p._backward_hooks) for p in model.parameters() if p._backward_hooks]
    return _hash([*parts, *map(describe, more), *walk.finish()])


def hash_of(value: Any, beside: nn.Module | None = None) -> str:
    walk = Walk(beside)
    return _hash([walk.describe(value), *walk.finish()])


def is_users(module_name: str) -> bool:
    """Whether it is a script, a notebook or a file of the user's, which a slot cannot import."""
    if module_name == "__main__" or module_name not in sys.modules:
        return True
    known = vars(sys.modules[module_name])
    return _is_users_file(module_name, known.get("__file__"), known.get("__path__"))


def _is_users_file(name: str, file: str | None, folders: Any) -> bool:
    if name.partition(".")[0] in ("kinlore", "torch") or (file and not file.endswith(".py")):
        return False
    place = file or next(iter(folders or ()), _INSTALLED[0])
    in_packages = {"site-packages", "dist-packages"} & set(Path(place).parts)
    return not in_packages and not place.startswith(_INSTALLED)


class Walk:
    def __init__(self, model: nn.Module | None = None) -> None:
        """The layers and tensors of `model` are left to the caller."""
        self.homes: set[str] = set()  # The user's modules that define what was met.
        self.used: dict[ModuleType, dict[str, Any]] = {}  # What code reads of the user's modules.
        self.imported: dict[str, ModuleType] = {}  # Those that a function imports as it runs.
        self._words: set[str] = set()
        own = [*model.modules(), *tensors_of(model).values()] if model is not None else []
        # Each is kept alive, so that no other gets its id.
        self._seen: dict[int, tuple[Any, str]] = {id(v): (v, type(v).__name__) for v in own}

    def describe(self, value: Any) -> str:
        if isinstance(value, str):
            self._words.add(value)
        if value is None or type(value) in (bool, int, float, str, bytes, torch.dtype):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, ""  # A function may name itself.
            parts = self._parts(value)
            name = getattr(value if callable(value) else None, "__name__", type(value).__name__)
            text = str(name) if parts is None else _hash(list(map(self.describe, parts)))
            self._seen[id(value)] = value, text
        return self._seen[id(value)][1]

    def finish(self) -> list[str]:
        """Describe each attribute of the user's modules that the code met so far may name."""
        found = []
        while new := [
            (module, name, value)
            for module, used in self.used.items()
            for name, value in sorted(vars(module).items())
            if name not in used and self._may_be_read(name, value)
        ]:
            for module, name, value in new:
                self.used[module][name] = value
                found.append(name + self.describe(value))
        return found

    def _may_be_read(self, name: str, value: Any) -> bool:
        is_named = name in self._words or ("getattr" in self._words and callable(value))
        return is_named and not name.startswith("__")

    def _parts(self, value: Any) -> list[Any] | None:
        """Return None for what its name says all about."""
        match value:
            case FunctionType() | type():
                return self._parts_of_code(value)
            case ModuleType():
                if is_users(value.__name__) and value.__name__.partition(".")[0] != "torch":
                    self.used.setdefault(value, {})
                return None
            case tuple() | list():
                return [*value, *self._subclass(value)]
            case dict():
                return [*value.items(), *self._subclass(value)]
            case set() | frozenset():
                return sorted(map(self.describe, value))
            case CodeType():
                return [value.co_code, value.co_names, value.co_consts]
            case MethodType():
                return [value.__func__, value.__self__]
            case functools.partial():
                return [value.func, value.args, value.keywords]
            case staticmethod() | classmethod():
                return [value.__func__]
            case functools._lru_cache_wrapper():
                return [value.__wrapped__]
            case property():
                return [value.fget]
            case functools.cached_property():
                return [value.func]
            case SimpleNamespace() | argparse.Namespace():
                return [type(value), vars(value)]
            case RemovableHandle():  # It holds a count of all the hooks in this process.
                return None
        return _parts_of_data(value)

    def _subclass(self, value: Any) -> list[Any]:
        is_own = is_users(type(value).__module__)
        return [type(value), getattr(value, "__dict__", None)] if is_own else []

    def _parts_of_code(self, value: FunctionType | type) -> list[Any] | None:
        home = str(value.__module__)
        if not is_users(home):
            cells = getattr(value, "__closure__", None) if isinstance(value, FunctionType) else None
            package = home.partition(".")[0]
            if package in _KNOWN_PACKAGES and (package == "kinlore" or not cells):
                return None
            return [value.__qualname__, _source_hash(home), *map(_contents, cells or ())]
        self.homes.add(home)
        if isinstance(value, type):
            members = [member for name, member in vars(value).items() if name not in _NOT_CODE]
            bases = [base for base in value.__bases__ if is_users(base.__module__)]
            return [value.__qualname__, *members, *bases]
        shared = list(map(_contents, value.__closure__ or ()))
        for code in _codes(value.__code__):
            steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
            for index, step in enumerate(steps):
                if step.opname == "LOAD_GLOBAL":
                    shared.append(value.__globals__.get(step.argval))
                elif step.opname == "IMPORT_NAME":
                    level, names = steps[index - 2].argval, steps[index - 1].argval or ()
                    self._import(
                        "." * level + step.argval, value.__globals__.get("__package__"), names
                    )
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *shared]

    def _import(self, name: str, package: str | None, members: tuple[str, ...]) -> None:
        with contextlib.suppress(ImportError, ValueError):  # The function may never get there.
            words = importlib.util.resolve_name(name, package).split(".")
            spec = importlib.util.find_spec(words[0])
            if spec is None or not _is_users_file(
                words[0], spec.origin, spec.submodule_search_locations
            ):
                return
            __import__(".".join(words), fromlist=members)
            self._words.update(words)
            for count in range(len(words)):
                module = sys.modules[".".join(words[: count + 1])]
                self.imported[module.__name__] = module
                self.describe(module)


def _parts_of_data(value: Any) -> list[Any] | None:
    if isinstance(value, Tensor):
        if nn.parameter.is_lazy(value):
            return None
        return [value.dtype, tuple(value.shape), hashlib.sha256(bytes_of(value)).hexdigest()]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, nn.Module):
        tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        settings = [type(value), attributes_of(value), value.training, _script(value)]
        return [*settings, tensors, list(value.named_children()), _hooks(value)]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # No slot can be sent it either, or cloudpickle sends it by name.
        return None
    if isinstance(reduced, str):
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def bytes_of(tensor: Tensor) -> bytes:
    dense = tensor.detach().cpu().to_dense().resolve_conj()
    flat = (dense.dequantize() if dense.is_quantized else dense).reshape(-1)
    return flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def _source_hash(module_name: str) -> str:
    """An installed package may be the user's own, and be installed again with changes."""
    with contextlib.suppress(OSError):
        file = vars(sys.modules[module_name]).get("__file__") or ""
        if file.endswith(".py"):
            return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return ""


def _hooks(module: nn.Module) -> list[Any]:
    return [(kind, hook) for kind in _HOOKS for hook in getattr(module, kind).values()]


def _script(module: nn.Module) -> str:
    is_script = isinstance(module, torch.jit.ScriptModule)
    return getattr(module, "code", "") if is_script else ""


def _contents(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):  # Its variable has no value yet.
        return cell.cell_contents


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
