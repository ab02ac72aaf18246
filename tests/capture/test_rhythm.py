"""Finding cycles, on made-up clocks."""

import random

import pytest

from whyidle.capture.in_process.rhythm import Rhythm


def boundaries(program, workers=0):
    """`program` lists (seconds since the last event, "call" or "step"). Returns the boundaries' times."""
    rhythm, now, found = Rhythm(), 0.0, []
    rhythm.workers = workers
    rhythm.begin(now)
    for seconds, kind in program:
        now += seconds
        if getattr(rhythm, kind)(now):
            found.append(round(now, 6))
    return found


STEP = [(0.001, "call"), (0.001, "call"), (0.001, "step")]


def test_a_pause_with_model_calls_is_found_as_it_begins():
    cycle = [(0.01, "call")] * 200 + STEP * 100  # 2.3 s
    assert boundaries(cycle * 4) == [2.54, 4.84, 7.14]


def test_a_silent_pause_is_found_when_it_has_come_twice():
    cycle = [(2.0, "call"), *STEP * 100]
    assert boundaries(cycle * 5) == [6.603, 8.903, 11.203]


def test_a_loaders_round_of_workers_is_no_cycle():
    program = [(0.5, "call"), *STEP * 4] * 20
    assert boundaries(program, workers=4) == []
    assert boundaries(program) != []


def test_a_short_validation_is_no_cycle():
    assert boundaries(([(0.001, "call")] * 50 + STEP * 1000) * 4) == []


def test_gradient_accumulation_is_no_cycle():
    assert boundaries(([(0.01, "call")] * 64 + [(0.001, "step")]) * 50) == []


@pytest.mark.parametrize("seed", range(20))
def test_stalls_of_a_busy_machine_are_no_cycle(seed):
    chance = random.Random(seed)
    bursts = chance.sample(range(3, 200), 10)
    program = [event for burst in bursts for event in [(chance.uniform(0.05, 1), "call"), *STEP * burst]]
    assert boundaries(program) == []
