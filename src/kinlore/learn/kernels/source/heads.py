"""Action distributions. `score` and `push_back` take one vector of a chunk's columns."""

import math

from kinlore.base.native.jit import at, kernel
from kinlore.base.native.records import Floats
from kinlore.learn.constants import MASKED_COEF, MASKED_LOGIT
from kinlore.learn.kernels.records import STRIDE, Net, Steps
from kinlore.learn.kernels.source.functions import exp
from kinlore.learn.kernels.source.simd import Vector, gather, load, log, splat, store, total, where

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


@kernel
def choose(net: Net, steps: Steps, noise: Floats, column: int) -> bool:
    """Write one step's action. Return whether the policy's outputs are finite."""
    step, outputs = net.chunk[column], at(net.activations, net.policy_row * STRIDE + column)
    first, row, doubt = step * net.policy_width, 0, 0.0
    for action in range(net.action_width):
        place = step * net.action_width + action
        if net.log_std >= 0:
            spread = math.exp(net.weights[net.log_std + action])
            steps.reals[place] = outputs[action * STRIDE] + spread * noise[place]
            doubt += 0 * steps.reals[place]
            continue
        best, steps.indices[place] = -math.inf, 0
        for choice in range(net.choices[action]):
            merit = outputs[row * STRIDE] + noise[first + row]
            if merit > best and not (net.has_masks and not steps.masks[first + row]):
                best, steps.indices[place] = merit, choice
            doubt += 0 * merit
            row += 1
    return doubt == 0


@kernel
def _log_sum_exp(logits: Floats, count: int) -> Vector:
    highest, sums = load(logits, 0), splat(0)
    for row in range(STRIDE, count * STRIDE, STRIDE):
        logit = load(logits, row)
        highest = where(logit > highest, logit, highest)
    for row in range(0, count * STRIDE, STRIDE):
        sums += exp(load(logits, row) - highest)
    return highest + log(sums)


@kernel
def score(net: Net, steps: Steps, column: int) -> tuple[Vector, Vector]:
    """Return the actions' log-probability, and the entropy.

    The outputs' slopes keep what `push_back` needs: each real action's distance from its mean, in
    standard deviations, or each choice's log-probability.
    """
    first, chunk = net.policy_row * STRIDE + column, at(net.chunk, column)
    outputs, kept = at(net.activations, first), at(net.slopes, first)
    log_prob = entropy = splat(0)
    row = 0
    for action in range(net.action_width):
        if net.log_std >= 0:
            log_std = net.weights[net.log_std + action]
            taken = gather(at(steps.reals, action), chunk, net.action_width)
            distance = (taken - load(outputs, action * STRIDE)) * math.exp(-log_std)
            store(kept, action * STRIDE, distance)
            log_prob -= 0.5 * distance * distance + (log_std + _LOG_ROOT_TAU)
            entropy += log_std + _LOG_ROOT_TAU + 0.5
            continue
        count = net.choices[action]
        for n in range(row, row + count):
            logit = load(outputs, n * STRIDE)
            if net.has_masks:
                is_legal = gather(at(steps.masks, n), chunk, net.policy_width) > 0
                logit = where(is_legal, logit, MASKED_LOGIT)
            store(kept, n * STRIDE, logit)
        level = _log_sum_exp(at(kept, row * STRIDE), count)
        taken = gather(at(steps.indices, action), chunk, net.action_width)
        for n in range(row, row + count):
            own = load(kept, n * STRIDE) - level
            store(kept, n * STRIDE, own)
            log_prob += where(taken == n - row, own, 0.0)
            entropy -= exp(own) * own
        row += count
    return log_prob, entropy


@kernel
def push_back(
    net: Net, steps: Steps, column: int, of_log_prob: Vector, of_entropy: Vector, weight: Vector,
    gradient: Floats,
) -> None:  # fmt: skip
    """From the loss's slopes in what `score` returned, work out those in the policy's outputs."""
    first, chunk = net.policy_row * STRIDE + column, at(net.chunk, column)
    outputs, kept, deltas = at(net.activations, first), at(net.slopes, first), at(net.deltas, first)
    row = 0
    for action in range(net.action_width):
        if net.log_std >= 0:
            place, distance = net.log_std + action, load(kept, action * STRIDE)
            store(deltas, action * STRIDE, of_log_prob * distance * math.exp(-net.weights[place]))
            gradient[place] += total(of_log_prob * (distance * distance - 1) + of_entropy)
            continue
        count = net.choices[action]
        entropy = level = splat(0)
        for n in range(row, row + count):
            own = load(kept, n * STRIDE)
            entropy -= exp(own) * own
        if net.has_masks:
            level = _log_sum_exp(at(outputs, row * STRIDE), count)
        taken = gather(at(steps.indices, action), chunk, net.action_width)
        for n in range(row, row + count):
            own = load(kept, n * STRIDE)
            chance = exp(own)
            delta = of_log_prob * (where(taken == n - row, 1.0, 0.0) - chance)
            delta -= of_entropy * chance * (own + entropy)
            if net.has_masks:
                delta += MASKED_COEF * weight * (exp(load(outputs, n * STRIDE) - level) - chance)
            store(deltas, n * STRIDE, delta)
        row += count
