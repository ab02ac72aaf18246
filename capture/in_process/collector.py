"""Keeps Python's garbage collector, and so the program's finalizers, off our thread.

A collection runs on whichever thread allocates the object that takes a count over its threshold. So the
thresholds are out of reach while our thread is awake. We do not use `gc.disable()` for that, since we
could not tell afterwards whether the program had called it too.
"""

from __future__ import annotations

import gc
from itertools import chain, starmap

from ..snapshot import Call, in_one_go, later
from . import forks

_OUT_OF_REACH = 7_654_321  # a number that no program chooses

_programs = [700, 10, 10]  # the program's thresholds; these are Python's defaults, until we read them
_readings: list[tuple[int, int, int]] = []


def postpone() -> list[Call]:
    return [
        later(_readings.extend, later(gc.get_threshold)),
        later(gc.set_threshold, _OUT_OF_REACH, _OUT_OF_REACH, _OUT_OF_REACH),
    ]


def resume() -> Call:
    """Put back the program's thresholds, or any that it has set in the meantime."""
    for reading in _readings:
        for generation, threshold in enumerate(reading):
            if threshold != _OUT_OF_REACH:
                _programs[generation] = threshold
    _readings.clear()
    # The program may set one until the very moment of this call, so they are read only then.
    now: list[int] = []
    wanted = map(dict.get, [{_OUT_OF_REACH: threshold} for threshold in _programs], now, now)
    read = later(now.extend, chain.from_iterable(later(gc.get_threshold)))
    return chain(read, starmap(gc.set_threshold, [wanted]))


# Our thread is not forked, and so cannot put back the thresholds in a child.
forks.around_each_fork(after_in_child=lambda: in_one_go([resume()]))
