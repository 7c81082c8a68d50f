"""The part of a first layer that takes the embeddings of a grid's squares.

In a chunk of samples one square has only a few looks, so each look meets the weights once. And
most squares are unseen, so a sample is a grid of those, plus a change for each that is seen.
Vectors here run along the layer's outputs: its weights are [squares, SQUARE_WIDTH, outputs].
"""

from kinlore.base.native.jit import at, kernel
from kinlore.base.native.records import Floats
from kinlore.learn.constants import COLOURS, KINDS, LOOKS, SQUARE_WIDTH, STATES
from kinlore.learn.kernels.records import GRID, STRIDE, Layer, Looks, Net, Steps
from kinlore.learn.kernels.source.simd import LANES, load, load_spaced, splat, store, total

_OBJECT_WEIGHTS = KINDS * STATES * SQUARE_WIDTH


@kernel
def list_looks(net: Net, steps: Steps, columns: int) -> None:
    looks = net.looks
    keys, entry_of_key, count, listed = looks.keys, looks.entry_of_key, looks.squares, 0
    for square in range(count):
        keys[square], entry_of_key[square * LOOKS] = square * LOOKS, square
    for column in range(columns):
        unseen = 0
        for index in range(net.input_count):
            part = net.inputs[index]
            grid = at(steps.parts[index].uint8, net.chunk[column] * part.width)
            for n in range(0, part.width if part.kind == GRID else 0, 3):
                look = min((grid[n] * COLOURS + grid[n + 1]) * STATES + grid[n + 2], LOOKS - 1)
                key = unseen + look
                entry = entry_of_key[key]
                if entry >= count or keys[entry] != key:  # It is left from an earlier chunk.
                    entry, count = count, count + 1
                    entry_of_key[key], keys[entry] = entry, key
                looks.listed[listed] = entry
                listed += look > 0
                unseen += LOOKS
        looks.bounds[column + 1] = listed
    looks.count[0] = count


@kernel
def _places(looks: Looks, entry: int) -> tuple[int, int, int]:
    """Return its square, and where its object's and its colour's embeddings begin."""
    square, look = divmod(looks.keys[entry], LOOKS)
    start, of_object = looks.embeddings[square], look // (COLOURS * STATES) * STATES + look % STATES
    of_colour = _OBJECT_WEIGHTS + look // STATES * SQUARE_WIDTH
    return square, start + of_object * SQUARE_WIDTH, start + of_colour


@kernel
def _four_from(first: int, width: int) -> tuple[int, int, int, int]:
    """Return where four vectors begin. Past the end, the last is worked out again."""
    last = width - LANES
    return (
        first,
        min(first + LANES, last),
        min(first + 2 * LANES, last),
        min(first + 3 * LANES, last),
    )


@kernel
def _add(row: Floats, first: Floats, factor: float, second: Floats, width: int) -> None:
    for n in range(0, width, LANES):
        store(row, n, load(first, n) + factor * load(second, n))


@kernel
def _clear(values: Floats, size: int) -> None:
    for n in range(0, size, LANES):
        store(values, n, splat(0))


@kernel
def add_squares(net: Net, layer: Layer, columns: int) -> None:
    weights, width, looks = net.weights, layer.padded_outputs, net.looks
    by_entry, by_column = looks.by_entry, looks.by_column
    shared = at(by_entry, looks.count[0] * width)
    _clear(shared, width)
    for entry in range(looks.count[0]):
        square, first, second = _places(looks, entry)
        own, start = at(by_entry, entry * width), layer.grid_weights + square * SQUARE_WIDTH * width
        for output in range(0, width, 4 * LANES):
            i, j, k, m = _four_from(output, width)
            a = b = c = d = splat(0)
            for n in range(SQUARE_WIDTH):
                feature, row = (
                    weights[first + n] + weights[second + n],
                    at(weights, start + n * width),
                )
                a, b = a + feature * load(row, i), b + feature * load(row, j)
                c, d = c + feature * load(row, k), d + feature * load(row, m)
            store(own, i, a)
            store(own, j, b)
            store(own, k, c)
            store(own, m, d)
        if entry == square:
            _add(shared, shared, 1.0, own, width)
        else:
            _add(own, own, -1.0, at(by_entry, square * width), width)
    for column in range(columns):
        own = at(by_column, column * width)
        for output in range(0, width, 4 * LANES):
            i, j, k, m = _four_from(output, width)
            a, b, c, d = load(shared, i), load(shared, j), load(shared, k), load(shared, m)
            for n in range(looks.bounds[column], looks.bounds[column + 1]):
                row = at(by_entry, looks.listed[n] * width)
                a, b, c, d = a + load(row, i), b + load(row, j), c + load(row, k), d + load(row, m)
            store(own, i, a)
            store(own, j, b)
            store(own, k, c)
            store(own, m, d)
    for output in range(layer.outputs):
        row = at(net.activations, (layer.target + output) * STRIDE)
        for column in range(0, columns, LANES):
            added = load_spaced(by_column, column * width + output, width)
            store(row, column, load(row, column) + added)


@kernel
def add_squares_gradient(net: Net, layer: Layer, columns: int, gradient: Floats) -> None:
    weights, width, looks = net.weights, layer.padded_outputs, net.looks
    by_entry, count = looks.by_entry, looks.count[0]
    shared, deltas = at(by_entry, count * width), at(net.deltas, layer.target * STRIDE)
    _clear(by_entry, (count + 1) * width)
    own = looks.by_column
    _clear(own, width)
    for column in range(columns):
        for output in range(layer.outputs):
            own[output] = deltas[output * STRIDE + column]
        _add(shared, shared, 1.0, own, width)
        for output in range(0, width, 4 * LANES):
            i, j, k, m = _four_from(output, width)
            a, b, c, d = load(own, i), load(own, j), load(own, k), load(own, m)
            for n in range(looks.bounds[column], looks.bounds[column + 1]):
                row = at(by_entry, looks.listed[n] * width)
                sums = a + load(row, i), b + load(row, j), c + load(row, k), d + load(row, m)
                store(row, i, sums[0])
                store(row, j, sums[1])
                store(row, k, sums[2])
                store(row, m, sums[3])
    for entry in range(count - 1, -1, -1):  # An unseen square gets what its other looks leave.
        square, first, second = _places(looks, entry)
        own, unseen = at(by_entry, entry * width), at(by_entry, square * width)
        if entry == square:
            _add(own, own, 1.0, shared, width)
        else:
            _add(unseen, unseen, -1.0, own, width)
        start = layer.grid_weights + square * SQUARE_WIDTH * width
        for n in range(SQUARE_WIDTH):
            feature, slopes = weights[first + n] + weights[second + n], splat(0)
            for output in range(0, width, LANES):
                delta, place = load(own, output), start + n * width + output
                slopes += delta * load(weights, place)
                store(gradient, place, load(gradient, place) + feature * delta)
            slope = total(slopes)
            gradient[first + n] += slope
            gradient[second + n] += slope
