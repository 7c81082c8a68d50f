"""Elementary functions of vectors, good to about float32's last digit. Each keeps a NaN."""

from kinlore.base.native.jit import kernel
from kinlore.learn.kernels.source.simd import Vector, absolute, power_of_two, where

# A float32 of this size has no fraction, so adding it rounds. The 127 is the exponent's bias.
_ROUNDER = 1.5 * 2**23 + 127
_LOG_2_HEAD, _LOG_2_TAIL = 355 / 512, 0.6931471805599453 - 355 / 512


@kernel
def exp(x: Vector) -> Vector:
    """Tiny results are 0, since their products would be denormal, which some CPUs crawl through."""
    x = where(x > 88.0, 88.0, x)
    biased = x * 1.4426950408889634 + _ROUNDER
    halvings = biased - _ROUNDER
    r = x - halvings * _LOG_2_HEAD - halvings * _LOG_2_TAIL
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return where(x < -50.0, 0.0, series * power_of_two(biased))


@kernel
def tanh(x: Vector) -> Vector:
    """The minimax fit of this form on [-8.5, 8.5], which is off by at most 1.2e-8."""
    x = where(x > 8.5, 8.5, x)
    x = where(x < -8.5, -8.5, x)
    s = x * x
    above = 1 + s * (0.134125081 + s * (3.53315374e-3 + s * (2.12369522e-5 + s * 1.42502533e-8)))
    below = 1 + s * (0.467458318 + s * (2.60194158e-2 + s * (3.34744823e-4 + s * 8.13724112e-7)))
    return x * above / below


@kernel
def normal_cdf_and_density(x: Vector) -> tuple[Vector, Vector]:
    """Abramowitz and Stegun's formula 26.2.17."""
    density, t = 0.3989422804014327 * exp(-0.5 * x * x), 1 / (1 + 0.2316419 * absolute(x))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (1.330274429 * t - 1.821255978))
    )
    tail = density * t * series
    return where(x < 0.0, tail, 1 - tail), density
