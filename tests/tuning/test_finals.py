from dataclasses import replace

from tests.support.tuning import Scripted
from tvm_schedhub.tuning import finals


def measured(size, default):
    """A task whose best config takes 10 ms, and stock's default ``default`` seconds."""
    task = Scripted(size, lambda trial: 0.01 if trial else default)
    task.step(2, 1, [])
    task.history[0] = replace(task.history[0], roles=("default",))
    return task


def test_a_slow_default_gets_more_time_in_the_finals():
    assert finals.race_seconds(measured(8, default=0.5)) > finals.race_seconds(measured(8, default=0.01)) + 4 * 0.5


def test_large_weights_get_more_time_in_the_finals():
    assert finals.race_seconds(measured(10_000, default=0.01)) > finals.race_seconds(measured(8, default=0.01)) + 1


def test_a_task_with_no_timing_has_a_finite_estimate():
    assert 0 < finals.race_seconds(Scripted(8, None)) < 1
