"""A kind of unit, and a schedule that plans it, take a class and a table's entry each."""

from typing import Literal

import pytest
from support import Bench

from kinlore.coordinator.schedules import registry
from kinlore.units.kinds import KINDS, read_result
from kinlore.units.kinds.base import Manifest, Task


class SquareResult(Manifest):
    kind: Literal["square"] = "square"
    answer: int


class SquareTask(Task):
    result, label = SquareResult, "squaring"

    kind: Literal["square"] = "square"
    number: int

    @classmethod
    def runner(cls):
        return f"{__name__}:run_square"

    def inputs(self):
        return []

    def is_complete(self, conf, result):
        return True


def run_square(job, task):
    return SquareResult(answer=task.number**2)


class Squaring(registry.Schedule):
    def suits(self, study, settings):
        return True

    def next_round(self, study):
        number = next((read_result(unit.manifest).answer for unit in study.round_units()), 2)
        study.update(round=study.row.round + 1)
        if number > 100:
            study.update(state="done")
        else:
            study.add_unit(SquareTask(number=number))


def test_a_new_kind_and_schedule_need_no_other_change(monkeypatch):
    monkeypatch.setitem(KINDS, "square", SquareTask)
    monkeypatch.setattr(registry, "SCHEDULES", (Squaring(),))
    bench = Bench()
    bench.run()
    assert [task.number for task in bench.tasks("square")] == [2, 4, 16]
    assert bench.status.state == "done"


def test_a_result_of_another_kind_is_refused():
    bench = Bench()
    lease = bench.claim()
    refusal = bench.coordinator.submit(lease.attempt, KINDS["verify"].result())
    assert "without reaching its target" in refusal.message


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_kind_that_volunteers_run_validates_their_results(kind):
    assert kind.shareable == (kind.validated is not Task.validated)
