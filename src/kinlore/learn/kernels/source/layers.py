"""Linear layers and their activations, forward and backward, on one chunk of samples.

Vectors run along the samples, so a layer can have any width and its weights need no rearranging.
"""

from kinlore.base.native.jit import at, kernel
from kinlore.base.native.records import Floats
from kinlore.learn.kernels.records import (
    ELU,
    LEAKY_RELU,
    LINEAR,
    RELU,
    SILU,
    STRIDE,
    TANH,
    Layer,
    Net,
)
from kinlore.learn.kernels.source.functions import exp, normal_cdf_and_density, tanh
from kinlore.learn.kernels.source.grids import add_squares, add_squares_gradient
from kinlore.learn.kernels.source.simd import (
    HALF,
    LANES,
    add_totals,
    load,
    load_half,
    splat,
    splat_half,
    store,
    total,
    where,
)

FROM_ZERO, FROM_RESULT, FROM_BIAS = range(3)


@kernel
def multiply(
    weights: Floats, row_step: int, depth_step: int, rows: int, depth: int,
    source: Floats, result: Floats, columns: int, start: int,
) -> None:  # fmt: skip
    """Add `weights @ source` to `start`, four rows at a time. The steps can transpose `weights`."""
    biases = at(weights, rows * depth)
    for column in range(0, columns, LANES):
        inputs, out = at(source, column), at(result, column)
        for r0 in range(0, rows, 4):
            # Past the end, the last row is worked out again.
            r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
            if start == FROM_BIAS:
                a, b = splat(biases[r0]), splat(biases[r1])
                c, d = splat(biases[r2]), splat(biases[r3])
            elif start == FROM_RESULT:
                a, b = load(out, r0 * STRIDE), load(out, r1 * STRIDE)
                c, d = load(out, r2 * STRIDE), load(out, r3 * STRIDE)
            else:
                a = b = c = d = splat(0)
            for k in range(depth):
                x, factors = load(inputs, k * STRIDE), at(weights, k * depth_step)
                a += factors[r0 * row_step] * x
                b += factors[r1 * row_step] * x
                c += factors[r2 * row_step] * x
                d += factors[r3 * row_step] * x
            store(out, r0 * STRIDE, a)
            store(out, r1 * STRIDE, b)
            store(out, r2 * STRIDE, c)
            store(out, r3 * STRIDE, d)


@kernel
def add_weight_gradient(
    gradient: Floats, deltas: Floats, outputs: int, source: Floats, inputs: int, columns: int
) -> None:
    """Add `deltas @ source.T`, for four inputs and two outputs at a time.

    It reads up to three rows past the last, and drops what they give.
    """
    for first in range(0, inputs, 4):
        x = at(source, first * STRIDE)
        for output in range(0, outputs, 2):
            y = at(deltas, output * STRIDE)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat_half(0)
            for n in range(0, columns, HALF):
                a, b = load_half(y, n), load_half(y, STRIDE + n)
                x0, x1 = load_half(x, n), load_half(x, STRIDE + n)
                x2, x3 = load_half(x, 2 * STRIDE + n), load_half(x, 3 * STRIDE + n)
                a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
            sums = at(gradient, output * inputs + first)
            add_totals(sums, inputs - first, a0, a1, a2, a3)
            if output + 1 < outputs:
                add_totals(at(sums, inputs), inputs - first, b0, b1, b2, b3)


@kernel
def _activate(kind: int, values: Floats, slopes: Floats, rows: int, columns: int) -> None:
    """The slopes of tanh and ReLU are not noted, since their results tell them."""
    for row in range(0, rows * STRIDE, STRIDE):
        for n in range(row, row + columns, LANES):
            x = load(values, n)
            if kind == TANH:
                y = tanh(x)
            elif kind == RELU:
                y = where(x < 0.0, 0.0, x)
            else:
                if kind == LEAKY_RELU:
                    slope = where(x > 0.0, 1.0, 0.01)
                    y = slope * x
                elif kind == ELU:
                    slope = where(x > 0.0, 1.0, exp(x))
                    y = where(x > 0.0, x, slope - 1)
                elif kind == SILU:
                    share = where(x < -50.0, 0.0, 1 / (1 + exp(0 - x)))
                    y, slope = x * share, share * (1 + x * (1 - share))
                else:
                    share, density = normal_cdf_and_density(x)
                    y, slope = x * share, share + x * density
                store(slopes, n, slope)
            store(values, n, y)


@kernel
def forward(net: Net, layer: Layer, columns: int) -> None:
    source, result = (
        at(net.activations, layer.source * STRIDE),
        at(net.activations, layer.target * STRIDE),
    )
    multiply(
        at(net.weights, layer.weights), layer.inputs, 1, layer.outputs, layer.inputs,
        source, result, columns, FROM_BIAS,
    )  # fmt: skip
    if layer.padded_outputs:
        add_squares(net, layer, columns)
    if layer.activation != LINEAR:
        slopes = at(net.slopes, layer.target * STRIDE)
        _activate(layer.activation, result, slopes, layer.outputs, columns)


@kernel
def backward(net: Net, layer: Layer, columns: int, gradient: Floats) -> None:
    biases = at(gradient, layer.weights + layer.inputs * layer.outputs)
    for output in range(layer.outputs):
        row, sums = (layer.target + output) * STRIDE, splat(0)
        for n in range(row, row + columns, LANES):
            delta, y = load(net.deltas, n), load(net.activations, n)
            if layer.activation == TANH:
                delta *= 1 - y * y
            elif layer.activation == RELU:
                delta = where(y > 0.0, delta, 0.0)
            elif layer.activation != LINEAR:
                delta *= load(net.slopes, n)
            store(net.deltas, n, delta)
            sums += delta
        biases[output] += total(sums)
    deltas, source = at(net.deltas, layer.target * STRIDE), layer.source * STRIDE
    add_weight_gradient(
        at(gradient, layer.weights), deltas, layer.outputs,
        at(net.activations, source), layer.inputs, columns,
    )  # fmt: skip
    if layer.padded_outputs:
        add_squares_gradient(net, layer, columns, gradient)
    if layer.passes_back:
        multiply(
            at(net.weights, layer.weights), 1, layer.inputs, layer.inputs, layer.outputs, deltas,
            at(net.deltas, source), columns, FROM_RESULT if layer.shares_inputs else FROM_ZERO,
        )  # fmt: skip
