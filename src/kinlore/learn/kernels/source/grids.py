"""The part of a first layer that takes the embeddings of a grid's squares.

In a chunk of samples one square has only a few looks, so each look meets the weights once.
Vectors here run along the layer's outputs: its weights are [squares, SQUARE_WIDTH, outputs].
"""

from kinlore.base.native.jit import at, kernel
from kinlore.base.native.records import Bytes, Floats
from kinlore.learn.constants import COLOURS, KINDS, LOOKS, SQUARE_WIDTH, STATES
from kinlore.learn.kernels.records import GRID, STRIDE, Layer, Net, Steps
from kinlore.learn.kernels.source.simd import LANES, load, splat, store, total

_OBJECT_WEIGHTS = KINDS * STATES * SQUARE_WIDTH


@kernel
def _find_looks(net: Net, squares: Bytes, width: int, columns: int) -> int:
    """List one square's distinct looks, note each column's place in the list, and count them."""
    count = 0
    for column in range(columns):
        square = at(squares, net.chunk[column] * width)
        look = min((square[0] * COLOURS + square[1]) * STATES + square[2], LOOKS - 1)
        place = net.place_of_look[look]
        if place >= count or net.looks[place] != look:
            place, count = count, count + 1
            net.place_of_look[look], net.looks[place] = place, look
        net.place_of_column[column] = place
    return count


@kernel
def _embeddings_of(look: int, start: int) -> tuple[int, int]:
    """Return where its object's and its colour's begin. Their sum is the look's."""
    of_object = look // (COLOURS * STATES) * STATES + look % STATES
    return start + of_object * SQUARE_WIDTH, start + _OBJECT_WEIGHTS + look // STATES * SQUARE_WIDTH


@kernel
def add_squares(net: Net, steps: Steps, layer: Layer, columns: int) -> None:
    weights, width, start = net.weights, layer.padded_outputs, layer.grid_weights
    by_look, by_column = net.by_look, net.by_column
    for n in range(0, columns * width, LANES):
        store(by_column, n, splat(0))
    for index in range(net.input_count):
        part, seen = net.inputs[index], steps.parts[index].uint8
        for square in range(0, part.width if part.kind == GRID else 0, 3):
            for place in range(_find_looks(net, at(seen, square), part.width, columns)):
                first, second = _embeddings_of(net.looks[place], part.embedding)
                for output in range(0, width, LANES):
                    sums = splat(0)
                    for n in range(SQUARE_WIDTH):
                        feature = weights[first + n] + weights[second + n]
                        sums += feature * load(weights, start + n * width + output)
                    store(by_look, place * width + output, sums)
            for column in range(columns):
                own = at(by_column, column * width)
                added = at(by_look, net.place_of_column[column] * width)
                for output in range(0, width, LANES):
                    store(own, output, load(own, output) + load(added, output))
            start += SQUARE_WIDTH * width
    for output in range(layer.outputs):
        row = at(net.activations, (layer.target + output) * STRIDE)
        for column in range(columns):
            row[column] += by_column[column * width + output]


@kernel
def add_squares_gradient(
    net: Net, steps: Steps, layer: Layer, columns: int, gradient: Floats
) -> None:
    weights, width, start = net.weights, layer.padded_outputs, layer.grid_weights
    by_look, by_column = net.by_look, net.by_column
    for output in range(width):
        row = at(net.deltas, (layer.target + output) * STRIDE)
        for column in range(columns):
            by_column[column * width + output] = row[column] if output < layer.outputs else 0
    for index in range(net.input_count):
        part, seen = net.inputs[index], steps.parts[index].uint8
        for square in range(0, part.width if part.kind == GRID else 0, 3):
            count = _find_looks(net, at(seen, square), part.width, columns)
            for n in range(0, count * width, LANES):
                store(by_look, n, splat(0))
            for column in range(columns):
                own = at(by_look, net.place_of_column[column] * width)
                added = at(by_column, column * width)
                for output in range(0, width, LANES):
                    store(own, output, load(own, output) + load(added, output))
            for place in range(count):
                first, second = _embeddings_of(net.looks[place], part.embedding)
                for n in range(SQUARE_WIDTH):
                    feature, sums = weights[first + n] + weights[second + n], splat(0)
                    for output in range(0, width, LANES):
                        delta, k = load(by_look, place * width + output), start + n * width + output
                        sums += delta * load(weights, k)
                        store(gradient, k, load(gradient, k) + feature * delta)
                    slope = total(sums)
                    gradient[first + n] += slope
                    gradient[second + n] += slope
            start += SQUARE_WIDTH * width
