import numpy as np
import pytest

from kinlore.population.diloco.outer_step import merge


def checkpoint(weight, statistic):
    arrays = {"network/weight": [weight], "network/mean": [statistic], "episodes/seeds": [1]}
    return {name: np.array(values, np.float32) for name, values in arrays.items()}


def test_weights_move_with_momentum_and_statistics_are_averaged():
    first = merge(checkpoint(1, 0), [checkpoint(1.5, 10), checkpoint(2.5, 20)], ["network/weight"])
    # The mean change is 1, so the step is 0.8 * (1 + 0.5 * 1).
    assert {name: array.item() for name, array in first.items()} == pytest.approx(
        {"network/weight": 2.2, "velocity/network/weight": 1, "network/mean": 15}
    )
    second = merge(first, [checkpoint(2.2, 0)] * 2, ["network/weight"])
    assert second["network/weight"].item() == pytest.approx(2.2 + 0.8 * 0.5 * 0.5)
    assert second["network/weight"].dtype == np.float32
