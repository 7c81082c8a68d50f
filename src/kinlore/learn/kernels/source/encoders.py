"""From a chunk's observations, as the environment gave them, to the first rows of activations."""

from kinlore.base.native.jit import at, kernel
from kinlore.learn.constants import CLIP
from kinlore.learn.kernels.records import DISCRETE, FLOATS, GRID, STRIDE, TEXT, Input, Net, Observed
from kinlore.learn.kernels.source.simd import LANES, gather, splat, store


@kernel
def encode(net: Net, part: Input, seen: Observed, columns: int) -> None:
    features, chunk, width = at(net.activations, part.row * STRIDE), net.chunk, part.width
    if part.kind == DISCRETE:
        for row in range(part.rows):
            for column in range(0, columns, LANES):
                store(features, row * STRIDE + column, splat(0))
        for column in range(columns):
            for n in range(width):
                row = seen.int64[chunk[column] * width + n] + part.offsets[n]
                if 0 <= row < part.rows:
                    features[row * STRIDE + column] = 1
    elif part.kind == TEXT:
        for column in range(0, columns, LANES):
            for n in range(width):
                words = gather(at(seen.float32, n), at(chunk, column), width)
                store(features, n * STRIDE + column, words)
    elif part.kind != GRID:
        for column in range(columns):
            for n in range(width):
                place = chunk[column] * width + n
                value = seen.float32[place] if part.kind == FLOATS else seen.float64[place]
                value = (value - part.mean[n]) * part.scale[n]
                features[n * STRIDE + column] = min(max(value, -CLIP), CLIP)
