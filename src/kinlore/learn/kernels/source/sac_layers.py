"""SAC's networks, forward and backward, on a whole minibatch.

A critic's hidden units are normalised by their mean and spread over the minibatch's own steps,
and its outputs are centred on their mean.
`side` is 0 for those steps, and `job.half` for their next observations.
"""

import math

from kinlore.base.native.jit import at, kernel
from kinlore.base.native.records import Floats
from kinlore.learn.kernels.records import CHUNK, STRIDE
from kinlore.learn.kernels.sac_records import BIAS_GAIN, NORM_EPSILON, Dense, Update
from kinlore.learn.kernels.source.layers import (
    FROM_BIAS,
    FROM_RESULT,
    FROM_ZERO,
    add_weight_gradient,
    multiply,
)
from kinlore.learn.kernels.source.simd import LANES, load, splat, store, total, where


@kernel
def place(job: Update, row: int, sample: int) -> int:
    return sample // CHUNK * job.block + row * STRIDE + (sample & (CHUNK - 1))


@kernel
def _product(job: Update, weights: Floats, layer: Dense, side: int, start: int) -> None:
    for first in range(0, job.samples, CHUNK):
        multiply(
            at(weights, layer.weights), layer.inputs, 1, layer.outputs, layer.inputs,
            at(job.activations, side + place(job, layer.source, first)),
            at(job.activations, side + place(job, layer.target, first)),
            min(CHUNK, job.samples - first), start,
        )  # fmt: skip


@kernel
def _pass_back(
    job: Update, weights: Floats, layer: Dense, side: int, skip: int, start: int
) -> None:
    """Work out the deltas of the layer's inputs, but for the first `skip`."""
    for first in range(0, job.samples, CHUNK):
        multiply(
            at(weights, layer.weights + skip), 1, layer.inputs, layer.inputs - skip, layer.outputs,
            at(job.deltas, side + place(job, layer.target, first)),
            at(job.deltas, side + place(job, layer.source + skip, first)),
            min(CHUNK, job.samples - first), start,
        )  # fmt: skip


@kernel
def _add_gradient(job: Update, gradient: Floats, layer: Dense, side: int) -> None:
    for first in range(0, job.samples, CHUNK):
        add_weight_gradient(
            at(gradient, layer.weights),
            at(job.deltas, side + place(job, layer.target, first)), layer.outputs,
            at(job.activations, side + place(job, layer.source, first)), layer.inputs,
            min(CHUNK, job.samples - first),
        )  # fmt: skip


@kernel
def _bias(layer: Dense, output: int) -> int:
    return layer.weights + layer.inputs * layer.outputs + output


@kernel
def _through_relu(job: Update, row: int, side: int, is_hidden: bool, factor: float) -> float:
    """Take a row's deltas back through its ReLU if it has one, times `factor`. Return their sum."""
    sums = splat(0)
    for sample in range(0, job.samples, LANES):
        n = side + place(job, row, sample)
        delta = factor * load(job.deltas, n)
        if is_hidden:
            delta = where(load(job.activations, n) > 0.0, delta, 0.0)
        store(job.deltas, n, delta)
        sums += delta
    return total(sums)


@kernel
def actor_forward(job: Update) -> None:
    for index in range(job.depth):
        layer = job.actor_layers[index]
        _product(job, job.actor.weights, layer, job.half, FROM_BIAS)
        for output in range(layer.outputs if index < job.depth - 1 else 0):
            for sample in range(0, job.samples, LANES):
                n = job.half + place(job, layer.target + output, sample)
                x = load(job.activations, n)
                store(job.activations, n, where(x < 0.0, 0.0, x))


@kernel
def actor_backward(job: Update) -> None:
    for index in range(job.depth - 1, -1, -1):
        layer = job.actor_layers[index]
        for output in range(layer.outputs):
            job.actor.gradient[_bias(layer, output)] = _through_relu(
                job, layer.target + output, job.half, index < job.depth - 1, 1.0
            )
        _add_gradient(job, job.actor.gradient, layer, job.half)
        if index:
            _pass_back(job, job.actor.weights, layer, job.half, 0, FROM_ZERO)


@kernel
def _mean(job: Update, row: int) -> float:
    sums = splat(0)
    for sample in range(0, job.samples, LANES):
        sums += load(job.activations, place(job, row, sample))
    return total(sums) / job.samples


@kernel
def _shift(job: Update, values: Floats, row: int, amount: float, sides: int) -> None:
    for side in range(sides):
        for sample in range(0, job.samples, LANES):
            n = side * job.half + place(job, row, sample)
            store(values, n, load(values, n) + amount)


@kernel
def _normalise(job: Update, row: int, bias: float, sides: int) -> None:
    mean, squares = _mean(job, row), splat(0)
    for sample in range(0, job.samples, LANES):
        offset = load(job.activations, place(job, row, sample)) - mean
        squares += offset * offset
    scale = job.inverse_spreads[row] = 1 / math.sqrt(total(squares) / job.samples + NORM_EPSILON)
    for sample in range(0, job.samples, LANES):
        n = place(job, row, sample)
        x = (load(job.activations, n) - mean) * scale
        store(job.normalised, n, x)
        x += bias
        store(job.activations, n, where(x < 0.0, 0.0, x))
        if sides > 1:
            x = (load(job.activations, job.half + n) - mean) * scale + bias
            store(job.activations, job.half + n, where(x < 0.0, 0.0, x))


@kernel
def critic_forward(job: Update, weights: Floats, critic: int, sides: int) -> None:
    """Value the steps, and with two `sides` what follows them too."""
    for index in range(job.depth):
        layer, is_hidden = job.critic_layers[critic * job.depth + index], index < job.depth - 1
        for side in range(sides):
            _product(job, weights, layer, side * job.half, FROM_ZERO)
        for output in range(layer.outputs):
            row, bias = layer.target + output, weights[_bias(layer, output)]
            if is_hidden:
                _normalise(job, row, bias, sides)
            else:
                _shift(job, job.activations, row, BIAS_GAIN * bias - _mean(job, row), sides)


@kernel
def _through_normalising(job: Update, row: int, mean: float) -> None:
    products = splat(0)
    for sample in range(0, job.samples, LANES):
        n = place(job, row, sample)
        products += load(job.deltas, n) * load(job.normalised, n)
    slope, scale = total(products) / job.samples, job.inverse_spreads[row]
    for sample in range(0, job.samples, LANES):
        n = place(job, row, sample)
        store(job.deltas, n, scale * (load(job.deltas, n) - mean - slope * load(job.normalised, n)))


@kernel
def critic_backward(job: Update, critic: int) -> None:
    """Work out the gradient of its weights, from the steps."""
    for index in range(job.depth - 1, -1, -1):
        layer, is_hidden = job.critic_layers[critic * job.depth + index], index < job.depth - 1
        for output in range(layer.outputs):
            summed = _through_relu(job, layer.target + output, 0, is_hidden, 1.0)
            job.critic.gradient[_bias(layer, output)] = summed if is_hidden else BIAS_GAIN * summed
            if is_hidden:
                _through_normalising(job, layer.target + output, summed / job.samples)
            else:
                _shift(job, job.deltas, layer.target + output, -summed / job.samples, 1)
        _add_gradient(job, job.critic.gradient, layer, 0)
        if index:
            _pass_back(job, job.critic.weights, layer, 0, 0, FROM_ZERO)


@kernel
def critic_back_to_actions(job: Update, critic: int) -> None:
    """Work out the deltas of the next actions, which had no part in the statistics."""
    for index in range(job.depth - 1, -1, -1):
        layer = job.critic_layers[critic * job.depth + index]
        for output in range(layer.outputs if index < job.depth - 1 else 0):
            row = layer.target + output
            _through_relu(job, row, job.half, True, job.inverse_spreads[row])
        skip, start = (
            0 if index else job.features,
            FROM_ZERO if index or not critic else FROM_RESULT,
        )
        _pass_back(job, job.critic.weights, layer, job.half, skip, start)
