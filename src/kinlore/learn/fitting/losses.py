"""The losses that have names. Each refuses outputs that PyTorch would silently broadcast."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]


def _cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    is_class = targets.ndim < outputs.ndim
    return functional.cross_entropy(outputs, targets.long() if is_class else targets)


def _elementwise(loss: Loss) -> Loss:
    def compare(outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.shape not in (targets.shape, (*targets.shape, 1), _unstacked(targets)):
            raise ValueError("they must be alike")
        return loss(outputs, targets.to(outputs.dtype).reshape(outputs.shape))

    return compare


def _unstacked(targets: Tensor) -> tuple[int, ...] | None:
    return tuple(targets.shape[:-1]) if targets.shape[1:] == (1,) else None


LOSSES: dict[str, Loss] = {
    "cross_entropy": _cross_entropy,
    "mse": _elementwise(functional.mse_loss),
    "l1": _elementwise(functional.l1_loss),
    "binary_cross_entropy": _elementwise(functional.binary_cross_entropy_with_logits),
}
