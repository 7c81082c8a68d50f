"""The loss and the accuracy that one call on all the rows would give, in bounded memory."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from kinlore.learn.supervised.loss_trace import BINARY, LossTrace, bytes_in, tensors_in
from kinlore.learn.supervised.losses import Loss
from kinlore.learn.supervised.plan import Plan

MOST_JOINED_BYTES = 2**26

Scored = tuple[Any, Tensor]  # Outputs and their targets.


def score(batches: Iterable[Scored], loss: Loss, plan: Plan) -> dict[str, float]:
    total = weights = 0.0
    right = counted = 0
    are_labels = True
    joined = (tree_map(lambda *parts: torch.cat(parts), *group) for group in _groups(batches))
    for outputs, given in joined if plan.joins_batches else batches:
        targets = plan.scoring.targets(given)
        with LossTrace(targets) as trace:
            value = plan.scoring(loss, outputs, targets).item()
        divisor = trace.terms[0].divisor() if trace.terms else None
        weight = 1 if plan.is_sum else len(targets) if divisor is None else divisor
        if weight:  # A mean over no target is NaN.
            total, weights = total + value * weight, weights + weight
        hits, is_binary = _hits(trace, targets)
        are_labels &= not is_binary or bool((given == given.long()).all())
        if hits is not None:
            right, counted = right + int(hits.sum()), counted + hits.numel()
    mean = total if plan.is_sum else total / weights if weights else math.nan
    return {"loss": mean} | ({"accuracy": right / counted} if counted and are_labels else {})


def _hits(trace: LossTrace, targets: Tensor) -> tuple[Tensor | None, bool]:
    """Return which targets were predicted, if they are classes, and whether they are binary."""
    for term in trace.terms:
        if (hits := term.hits()) is not None:
            return hits, term.name in BINARY
    scores = trace.softmax_input
    if scores is None or scores.ndim != 2:
        return None, False
    if scores.shape == targets.shape:
        are_shares = targets.min() >= 0 and ((targets.sum(1) - 1).abs() < 0.02).all()
        return (scores.argmax(1) == targets.double().argmax(1) if are_shares else None), False
    classes = targets.flatten()
    if len(classes) != len(scores) or classes.is_floating_point():
        return None, False
    return (scores.argmax(1) == classes)[(classes >= 0) & (classes < scores.shape[1])], False


def _groups(batches: Iterable[Scored]) -> Iterator[list[Scored]]:
    group: list[Scored] = []
    size = 0
    for batch in batches:
        is_other = bool(group) and _row_shapes(batch) != _row_shapes(group[0])
        if size > MOST_JOINED_BYTES or is_other:
            yield group
            group, size = [], 0
        group.append(tree_map(torch.clone, batch))  # A view would keep a whole layer's output.
        size += bytes_in(batch)
    yield group


def _row_shapes(batch: Scored) -> list[torch.Size]:
    return [tensor.shape[1:] for tensor in tensors_in(batch)]
