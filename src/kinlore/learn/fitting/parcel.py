"""Copy a user's model, and pack it for a slot, even where PyTorch alone refuses to."""

import contextlib
import copy
import io
import site
import sys
import sysconfig
from collections.abc import Iterator
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from kinlore.learn.fitting.losses import Loss


def copy_of(model: nn.Module) -> nn.Module:
    """Return a copy on the CPU."""
    copied: dict[int, Any] = {}
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):  # Its own copy's weights cannot be trained.
            copied[id(module)] = _load_script(_saved_script(module))
        for value in vars(module).values():  # Such as a pruned weight, which each call makes anew.
            if isinstance(value, Tensor) and not value.is_leaf:
                copied[id(value)] = value.detach().clone()
    return copy.deepcopy(model, copied).cpu()


def pack_model(model: nn.Module, loss: Loss) -> bytes:
    """The user's own modules go by value, since a slot cannot import a script or a notebook."""
    own = {thing.__module__ for thing in code_of(model, loss) if is_users(thing)}
    with contextlib.ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, own)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(packed := io.BytesIO()).dump((model, loss))
    return packed.getvalue()


def code_of(model: nn.Module, loss: Loss) -> Iterator[Any]:
    """Return the classes of its layers, and its loss's function or class."""
    yield from dict.fromkeys(base for module in model.modules() for base in type(module).__mro__)
    yield loss if hasattr(loss, "__code__") else type(loss)


def is_users(thing: Any) -> bool:
    """Whether a class or a function is from a script, a notebook or a folder of the user's."""
    name = str(thing.__module__)
    if name == "__main__" or name not in sys.modules:
        return True
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    file = getattr(sys.modules[name], "__file__", None) or installed[0]
    return not name.startswith(("kinlore.", "torch.")) and not file.startswith(installed)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, torch.jit.ScriptModule):
            return _load_script, (_saved_script(thing),)
        if isinstance(thing, nn.Module) and parametrize.is_parametrized(thing):
            # Its class was made on the spot, which stops only the standard pickler.
            plain: Any = parametrize.type_before_parametrizations(thing)
            return object.__new__, (type(thing),), plain.__getstate__(thing)
        return super().reducer_override(thing)


def _saved_script(module: torch.jit.ScriptModule) -> bytes:
    torch.jit.save(module, saved := io.BytesIO())
    return saved.getvalue()


def _load_script(saved: bytes) -> Any:
    return torch.jit.load(io.BytesIO(saved), map_location="cpu")
