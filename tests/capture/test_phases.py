"""Which pauses get a profile of their own, on a made-up clock."""

import random

import pytest

from tests.capture import simulated
from tests.capture.simulated import MS, stack
from whyidle.capture.in_process.phases import Phases


class Tracer(simulated.Tracer):
    def may_be_profiled(self):
        return False

    def save_phase(self):
        return "phase"


class Loop(simulated.Program):
    """A script whose loop is at its top level. Its steps are recorded in the first three rounds."""

    def __init__(self):
        super().__init__()
        self.phases = Phases(self.run, Tracer(self), lambda: None)
        self.rounds = 0

    def round(self, lines):
        """Some steps, and then a pause in which samples find these lines."""
        for _ in range(10):
            self.work(5 * MS)
            self.run.end_step(lambda: stack("train.py:<module>:10"))
            self.phases.on_step()
        for line in lines:
            self.work(20 * MS)
            self.phases.on_call("model")
            self.phases.see(stack(f"train.py:<module>:{line}"), may_profile=self.rounds >= 3)
        self.rounds += 1

    def profiled_lines(self):
        self.phases.finish()
        return [where[-1][1] for _, where, _ in self.run.phases]


@pytest.mark.parametrize("seed", range(20))
def test_lines_that_take_turns_are_one_phase_though_samples_miss_one_in_the_profiled_pause(seed):
    loop, chance = Loop(), random.Random(seed)
    for number in range(12):
        loop.round([21] * 40 if number == 3 else chance.choices([20, 21], [1, 3], k=40))
    assert loop.profiled_lines() == [21] and not loop.phases.are_awaited()


def test_lines_that_follow_one_another_are_two_phases():
    loop = Loop()
    for _ in range(12):
        loop.round([20] * 40 + [21] * 40)
    assert loop.profiled_lines() == [20, 21]
