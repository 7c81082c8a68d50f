"""A user's model: make it ready for a slot, and give it back trained."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from kinlore.base.errors import InputError, brief
from kinlore.base.tensors import Array
from kinlore.learn.supervised.batches import as_tensors
from kinlore.learn.supervised.data import Pair
from kinlore.learn.supervised.datasets import own_random_streams
from kinlore.learn.supervised.fingerprint import bytes_of, fingerprint, hash_of
from kinlore.learn.supervised.loss_trace import bytes_in
from kinlore.learn.supervised.losses import LOSSES, Loss
from kinlore.learn.supervised.pickling import copy_of, copy_together, pickle_for_slot
from kinlore.learn.supervised.scoring import MOST_JOINED_BYTES
from kinlore.learn.supervised.trial import Trial
from kinlore.learn.supervised.weights import load_state, tensors_of

_WEIGHT_COPIES, _ACTIVATION_COPIES = 6, 3  # With gradients, moments and a checkpoint.
_OUTPUT_COPIES = 6  # As batches, joined, and inside the loss.


@dataclass(frozen=True, slots=True)
class Examined:
    model: nn.Module  # The user's own, unless it makes layers in its first call.
    pickled: bytes  # The model, its loss and its plan. It is never stored.
    structure: str  # A hash of its layers and its code.
    first_weights: str
    parameters: int
    weight_bytes: int
    memory: int
    seconds_per_batch: float
    takes_rounded_data: bool  # Whether it sees only float32 and int64.


def check_is_model(name: str, model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"The model '{name}' must be an nn.Module, not {brief(type(model))}.")


def pack_dataset(dataset: Any) -> tuple[bytes, str]:
    """Return a random Dataset as it travels, and its hash."""
    try:
        return pickle_for_slot(dataset), hash_of(dataset)
    except Exception as error:
        raise InputError(
            "train_data gives other items each time, so each worker needs the Dataset itself, "
            f"which cannot be sent: {error}. Open files and connections in __getitem__."
        ) from None


def examine(
    name: str, model: nn.Module, loss: Loss, pairs: Sequence[Pair], batch_size: int, seed: int,
    dataset_hash: str = "",
) -> Examined:  # fmt: skip
    """Copies are tried, so the caller's model, loss and random streams do not change."""
    try:
        tried, tried_loss = copy_together(model, loss)
    except Exception as error:
        raise _unsendable(name, error) from None
    trial = Trial(name, tried, tried_loss, pairs, batch_size)
    # It would warn of the types and shapes that are tried and dropped.
    with own_random_streams(seed), warnings.catch_warnings(action="ignore"):
        plan = trial.run()
    if len(list(tried.parameters())) > len(list(model.parameters())):  # Adam must know them all.
        model, loss = copy_together(model, loss)
        modes = {module: module.training for module in model.modules()}
        with own_random_streams(seed), torch.no_grad():
            model.eval()(as_tensors(pairs[0])[0][:batch_size].to(plan.input_type, copy=True))
        for module in model.modules():
            module.training = modes.get(module, True)
    first_weights = hashlib.sha256()
    for tensor in tensors_of(model).values():
        first_weights.update(bytes_of(tensor))
    # A result holds for one way of scoring. A named loss on classes or values implies its way.
    scored_by = [t.name for t in trial.terms if "entropy" in t.name and not t.has_class_indices]
    more = [dataset_hash, scored_by, loss not in LOSSES.values()]
    try:
        pickled = pickle_for_slot(model, loss, plan)
        structure = fingerprint(model, loss, *filter(None, more))
    except Exception as error:
        raise _unsendable(name, error) from None
    saved = tensors_of(tried).keys() & tried.state_dict().keys()
    weight_bytes = bytes_in([t for name, t in tensors_of(tried).items() if name in saved])
    joined_bytes = min(trial.output_bytes_per_row * len(pairs[-1][0]), MOST_JOINED_BYTES)
    types = {plan.input_type, plan.training.target_type, plan.scoring.target_type}
    return Examined(
        model=model,
        pickled=pickled,
        structure=structure,
        first_weights=first_weights.hexdigest(),
        parameters=sum(p.numel() for p in tried.parameters() if not is_lazy(p)),
        weight_bytes=weight_bytes,
        memory=_WEIGHT_COPIES * weight_bytes
        + max(_ACTIVATION_COPIES * trial.activation_bytes, _OUTPUT_COPIES * joined_bytes),
        seconds_per_batch=trial.seconds_per_batch,
        takes_rounded_data=types <= {torch.float32, torch.int64},
    )


def _unsendable(name: str, error: Exception) -> InputError:
    return InputError(f"The model '{name}' or its loss cannot be sent to a worker: {error}")


def trained_copy(model: nn.Module, arrays: Mapping[str, Array]) -> nn.Module:
    trained = load_state(copy_of(model), arrays)
    trained.eval()  # A model's own `train` may return nothing.
    return trained
