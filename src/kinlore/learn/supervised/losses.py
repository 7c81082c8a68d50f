"""The losses that have names. Each refuses outputs that PyTorch would silently broadcast."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from kinlore.base.errors import InputError, brief, suggestion

Loss = Callable[[Any, Tensor], Tensor]


def _cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.ndim < 2:
        raise ValueError("it needs an output for each class")
    return functional.cross_entropy(outputs, targets)


def _elementwise(loss: Loss) -> Loss:
    def compare(outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.squeeze().shape != targets.squeeze().shape:
            raise ValueError("they must be alike")
        alike = targets if targets.is_floating_point() else targets.to(outputs.dtype)
        return loss(outputs, alike.reshape(outputs.shape))

    return compare


LOSSES: dict[str, Loss] = {
    "cross_entropy": _cross_entropy,
    "mse": _elementwise(functional.mse_loss),
    "l1": _elementwise(functional.l1_loss),
    "binary_cross_entropy": _elementwise(functional.binary_cross_entropy_with_logits),
}


def loss_named(loss: Any) -> Loss:
    if isinstance(loss, type):
        raise InputError(f"The loss is a class. Give one of its objects: {loss.__name__}().")
    if callable(loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSSES:
        advice = suggestion(str(loss), LOSSES)
        raise InputError(
            f"There is no loss {brief(loss)}.{advice} Use {', '.join(LOSSES)} or a function."
        )
    return LOSSES[loss]
