"""The array functions that a twin may call, beyond operators and indexing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinlore.base.tensors import Array

AnyArray = Any  # A NumPy array, or a tensor on some device.


@dataclass(frozen=True, slots=True, kw_only=True)
class Namespace:
    """NumPy's is below. `learn` hands in PyTorch's, and the twin then runs on a device."""

    upload: Callable[[Array], AnyArray]
    cast: Callable[[AnyArray, str], AnyArray]
    take: Callable[[AnyArray, AnyArray], AnyArray]  # table[indices], for indices of any type.
    where: Callable[[AnyArray, AnyArray, AnyArray], AnyArray]
    stack: Callable[[list[AnyArray]], AnyArray]
    cos: Callable[[AnyArray], AnyArray]
    sin: Callable[[AnyArray], AnyArray]


NUMPY = Namespace(
    upload=np.asarray,
    cast=lambda array, dtype: array.astype(dtype, copy=False),
    take=lambda table, indices: table.take(indices, axis=0),
    where=np.where,
    stack=np.array,
    cos=np.cos,
    sin=np.sin,
)
