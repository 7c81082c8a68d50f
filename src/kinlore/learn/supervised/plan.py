"""How a model is given its data and its loss, as its trial found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinlore.learn.supervised.loss_trace import tensors_in
from kinlore.learn.supervised.losses import Loss


@dataclass(frozen=True, slots=True)
class LossCall:
    """How outputs and targets reach the loss, in training or in evaluation."""

    target_type: torch.dtype
    target_shape: tuple[int, ...]  # Of one row.
    main_output: int | None = None  # The one of several outputs that the loss takes.
    # One of PyTorch's losses, called in place of a loss that needs the outputs of training.
    main_term: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def targets(self, given: Tensor) -> Tensor:
        return given.to(self.target_type).reshape(len(given), *self.target_shape)

    def __call__(self, loss: Loss, outputs: Any, targets: Tensor) -> Tensor:
        if self.main_term:
            options = {
                name: value.to(targets.device) if isinstance(value, Tensor) else value
                for name, value in self.options.items()
            }
            return getattr(functional, self.main_term)(outputs, targets, **options)
        if self.main_output is not None:
            outputs = tensors_in(outputs)[self.main_output]
        return loss(outputs, targets)


@dataclass(frozen=True, slots=True)
class Plan:
    input_type: torch.dtype
    training: LossCall
    scoring: LossCall
    takes_one_row: bool
    joins_batches: bool  # Whether the loss can be given the outputs of many batches at once.
    is_sum: bool  # Whether the loss adds its rows up, and does not take their mean.
    can_resume: bool  # Not if the loss keeps state that no checkpoint can hold.


def start_training(model: nn.Module) -> None:
    """Call `train()`, and keep in evaluation mode the layers that the user put there.

    A model that is wholly in evaluation mode was only left so, and just its frozen parts stay.
    """
    resting = [module for module in model.modules() if not module.training]
    if len(resting) == len(list(model.modules())):
        resting = [layer for part in resting if _is_frozen(part) for layer in part.modules()]
    model.train()
    for module in resting:
        module.training = False


def _is_frozen(module: nn.Module) -> bool:
    return {parameter.requires_grad for parameter in module.parameters()} == {False}
