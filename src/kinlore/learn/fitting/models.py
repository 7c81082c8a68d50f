"""A user's model: try it on the data, and give its weights back."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.base.tensors import Array
from kinlore.learn.fitting.data import Pair, as_tensors
from kinlore.learn.fitting.fingerprint import fingerprint
from kinlore.learn.fitting.losses import LOSSES, Loss, without_broadcasting
from kinlore.learn.fitting.parcel import copy_of, pack_model

_WEIGHT_COPIES, _ACTIVATION_COPIES = 6, 3  # With gradients, moments and a checkpoint.


@dataclass(frozen=True, slots=True)
class Examined:
    parcel: bytes  # The model and its loss, pickled. It is never written down.
    structure: str  # A hash of its layers and its code.
    first_weights: str
    parameters: int
    weight_bytes: int
    memory: int
    seconds_per_batch: float


def loss_named(loss: Any) -> Loss:
    if callable(loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSSES:
        advice = suggestion(str(loss), LOSSES)
        raise InputError(
            f"There is no loss {brief(loss)}.{advice} Use {', '.join(LOSSES)} or a function."
        )
    return LOSSES[loss]


def check_is_model(name: str, model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"The model '{name}' must be an nn.Module, not {brief(type(model))}.")


def examine(
    name: str, model: nn.Module, loss: Loss, pairs: list[Pair], batch_size: int, seed: int
) -> Examined:
    """A copy is tried, so neither the caller's model nor its random stream changes."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        try:
            model = copy_of(model)
        except Exception as error:
            raise InputError(f"The model '{name}' cannot be copied: {error}") from None
        activation_bytes, seconds = _try(name, model, loss, pairs, batch_size)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"The model '{name}' has no parameter to train.")
    arrays, first_weights = weights_of(model), hashlib.sha256()
    for array in arrays.values():
        first_weights.update(array.tobytes())
    weight_bytes = sum(array.nbytes for array in arrays.values())
    try:
        parcel = pack_model(model, loss)
    except Exception as error:
        raise InputError(f"The model '{name}' cannot be sent to a worker: {error}") from None
    return Examined(
        parcel=parcel,
        structure=fingerprint(model, loss),
        first_weights=first_weights.hexdigest(),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        weight_bytes=weight_bytes,
        memory=_WEIGHT_COPIES * weight_bytes + _ACTIVATION_COPIES * activation_bytes,
        seconds_per_batch=seconds,
    )


def _try(
    name: str, model: nn.Module, loss: Loss, pairs: list[Pair], batch_size: int
) -> tuple[int, float]:
    """Return the bytes that a batch's layers give, and the seconds that it takes."""
    inputs, targets = (part[:batch_size] for part in as_tensors(pairs[0]))
    sizes: list[int] = []
    hooks = [
        module.register_forward_hook(lambda _, __, out: sizes.append(getattr(out, "nbytes", 0)))
        for module in model.modules()
        if not isinstance(module, torch.jit.ScriptModule)
    ]
    modes, seconds = {module: module.training for module in model.modules()}, []
    try:
        with torch.no_grad():
            for _ in range(3):  # The first sets lazy layers up.
                sizes.clear()
                began = time.perf_counter()
                outputs = model.eval()(for_model(inputs, model))
                seconds.append(time.perf_counter() - began)
    except Exception as error:
        first = next((p for p in model.parameters() if p.ndim > 1), None)
        own = (
            f" Its first weights have the shape {tuple(first.shape)}."
            if first is not None and not nn.parameter.is_lazy(first)
            else ""
        )
        raise InputError(
            f"The model '{name}' cannot take inputs of shape {tuple(inputs.shape)}.{own} {error}"
        ) from None
    for hook in hooks:
        hook.remove()
    for module, mode in modes.items():
        module.training = mode
    _check_outputs(name, outputs, targets, loss, pairs)
    return sum(sizes), min(seconds)


def _check_outputs(name: str, outputs: Any, targets: Tensor, loss: Loss, pairs: list[Pair]) -> None:
    gives = (
        f"outputs of shape {tuple(outputs.shape)}"
        if isinstance(outputs, Tensor)
        else f"a {type(outputs).__name__}"
    )
    misfit = f"The model '{name}' gives {gives}, which its loss cannot compare with "
    misfit += f"targets of shape {tuple(targets.shape)}"
    try:
        if loss in LOSSES.values() and not isinstance(outputs, Tensor):
            raise ValueError("it takes one tensor, so give a function of your own as the loss")
        if loss is LOSSES["cross_entropy"] and targets.ndim < outputs.ndim:
            classes = np.unique(np.concatenate([pair[1].ravel() for pair in pairs]))
            if not np.isin(classes, np.arange(outputs.shape[1])).all():
                raise ValueError(
                    f"they run from {classes[0]:g} to {classes[-1]:g}, and it has "
                    f"classes 0 to {outputs.shape[1] - 1}"
                )
        elif loss is LOSSES["cross_entropy"] and outputs.ndim < 2:
            raise ValueError("it needs an output for each class")
        if without_broadcasting(loss)(outputs, targets).ndim:
            raise ValueError("the loss must be one number")
    except Exception as error:
        raise InputError(f"{misfit}: {str(error).rstrip('.')}.") from None


def for_model(inputs: Tensor, model: nn.Module) -> Tensor:
    """Whole numbers stay so only for a model that can look them up."""
    if not inputs.is_floating_point() and any(
        isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in model.modules()
    ):
        return inputs
    return inputs.to(
        next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    )


def weights_of(model: nn.Module) -> dict[str, Array]:
    tensors = {name: t for name, t in model.state_dict().items() if isinstance(t, Tensor)}
    return {name: as_array(tensor) for name, tensor in tensors.items()}


def as_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def load_weights(model: nn.Module, arrays: Mapping[str, Array]) -> nn.Module:
    model.load_state_dict(model.state_dict() | {n: torch.tensor(a) for n, a in arrays.items()})
    return model


def trained_copy(model: nn.Module, arrays: Mapping[str, Array]) -> nn.Module:
    return load_weights(copy_of(model), arrays).eval()
