"""Between NumPy on the host and tensors on a device."""

import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.envs.backends.namespace import Namespace


def upload(array: Array, device: torch.device) -> Tensor:
    """On the CPU, the tensor shares the array's memory."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def download(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


def pick(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`, by the call that copies whole rows."""
    return table.index_select(0, rows.reshape(-1)).view(*rows.shape, *table.shape[1:])


def namespace(device: torch.device) -> Namespace:
    return Namespace(
        upload=lambda array: upload(array, device),
        cast=lambda tensor, dtype: tensor.to(getattr(torch, dtype)),
        take=lambda table, indices: pick(table, indices.long()),
        where=torch.where,
        stack=torch.stack,
        cos=torch.cos,
        sin=torch.sin,
    )
