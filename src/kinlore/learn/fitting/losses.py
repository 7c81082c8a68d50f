"""The losses that have names. Each refuses outputs that PyTorch would silently broadcast."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]

_ELEMENTWISE_CLASSES = (
    *(nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss),
    *(nn.BCELoss, nn.BCEWithLogitsLoss),
)
_ELEMENTWISE_FUNCTIONS = (
    *(functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss),
    *(functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits),
)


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


def is_cross_entropy(loss: Loss) -> bool:
    return loss in (_cross_entropy, functional.cross_entropy) or type(loss) is nn.CrossEntropyLoss


def without_broadcasting(loss: Loss) -> Loss:
    """PyTorch's own losses get the care that the named ones have."""
    stock = type(loss) in _ELEMENTWISE_CLASSES or loss in _ELEMENTWISE_FUNCTIONS
    return _elementwise(loss) if stock else loss
