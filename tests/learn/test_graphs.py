"""Capturing a function, on the simulated device and on a GPU."""

import itertools
from functools import partial

import pytest
import torch
from elsewhere import DEVICE, elsewhere

from kinlore.learn.graphs import Captured, capture_on


@pytest.fixture(params=["simulated", "cuda"])
def place(request):
    if request.param == "simulated":
        with elsewhere() as mode:
            yield DEVICE, mode.capture
    elif torch.cuda.is_available():
        yield torch.device("cuda", 0), partial(capture_on, torch.device("cuda", 0))
    else:
        pytest.skip("needs a GPU")


def add_up(place, step, sizes=(3,) * 6):
    """Call `step(total, values)` on 1s, then 2s, and so on. Return results and failures."""
    device, capture = place
    total, failures = torch.zeros(1, device=device), []
    captured = Captured(partial(step, total), lambda: [total], capture, failures.append)
    results = [captured(torch.full((n,), i + 1.0, device=device)) for i, n in enumerate(sizes)]
    return [result.item() for result in results], failures


def test_each_shape_has_a_graph_and_later_calls_run_no_python(place):
    calls = []

    def step(total, values):
        calls.append(len(values))
        return total.add_(values.sum()).clone()

    sizes = (2, 3) * 20
    results, failures = add_up(place, step, sizes)
    assert results == list(itertools.accumulate(n * (i + 1) for i, n in enumerate(sizes)))
    assert not failures and len(calls) <= 10


def test_a_wait_within_the_function_leaves_it_eager_and_the_state_right(place):
    def step(total, values):
        total.add_(values.sum())
        return total + values.min().item()

    results, failures = add_up(place, step)
    assert results == [4, 11, 21, 34, 50, 69] and len(failures) == 1
    assert add_up(place, lambda total, values: total.add_(1).clone()) == ([1, 2, 3, 4, 5, 6], [])


def test_a_number_that_the_capture_froze_is_found(place):
    device, capture = place
    weights, failures, host = torch.ones(1000, device=device), [], {}

    def step():
        weights.add_(host["rate"])

    captured = Captured(step, lambda: [weights], capture, failures.append)
    for host["rate"] in (1e-4, 2e-4, 3e-4, 4e-4):
        captured()
    assert failures == ["a replay gave other numbers than an eager run"]
    assert weights.mean().item() == pytest.approx(1.001)


def test_the_functions_own_error_is_raised(place):
    def step(total, values):
        if values.min().item() > 1:
            raise KeyError("its own")
        return total

    with pytest.raises(KeyError, match="its own"):
        add_up(place, step)
