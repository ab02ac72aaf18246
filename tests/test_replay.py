"""The replay, on a graph small enough to work out by hand.

One step on one stream. A launch reaches the GPU 2 after it is made, and kernels follow each other at once.

    host    0-30 input | 30-60 dispatch, launching at 40, 50, 60 | 60-102 sync | 102-122 dispatch: 112, 122
    GPU     A 42-62, B 62-82, C 82-102                                           D 114-119, E 124-129
"""

import numpy as np
import pytest

from whyidle.analyze.events.intervals import NEVER
from whyidle.analyze.host.timeline import Timeline
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.engine import Replay
from whyidle.analyze.replay.graph import Activities, Graph
from whyidle.analyze.results.parts import CAUSE_CODE, CAUSES


def five_kernels():
    launched = np.array([40, 50, 60, 112, 122])
    nothing = np.zeros(5, int)
    kernels = {
        "start_ns": np.array([42, 62, 82, 114, 124]),
        "end_ns": np.array([62, 82, 102, 119, 129]),
        "stream": nothing,
        "computes": nothing == 0,
        "communicates": nothing == 1,
    }
    causes = ["host_code", "input", "dispatch", "sync", "dispatch", "host_code"]
    return Graph(
        start_ns=0,
        host_start_ns=0,
        step_ends=np.array([123]),
        host=Timeline(
            times=np.array([-NEVER, 0, 30, 60, 102, 123, NEVER]),
            stack=np.full(len(causes), -1),
            cause=np.array([CAUSE_CODE[cause] for cause in causes]),
        ),
        work=Activities(
            kernels,
            launched,
            launched,
            latency=nothing + 2,
            turnaround=nothing,
            awaited=nothing - 1,
            unexplained_ns=0,
        ),
        waits={
            "start_ns": np.array([60]),
            "end_ns": np.array([102]),
            "awaited": np.array([2]),
            "awaits_all": np.array([True]),
            "is_sync": np.array([True]),
        },
        launch_ns=4,
        recording_cost=np.zeros(len(causes), np.uint8),
    )


@pytest.mark.parametrize(
    ("edit", "duration"),
    [
        (Edit(), 129),
        # Everything happens 30 sooner.
        (Edit.without("input"), 99),
        # D and E are launched at 70 and 80, and run straight after C.
        (Edit.without("sync"), 112),
        # A starts at 30 + 4 + 2, and C ends at 96. After the sync, D and E run from 98.
        (Edit.without("dispatch"), 108),
        # A runs from 22 and C ends at 82. D is launched at 87, and E at 92 runs from 94.
        (Edit(host=dict.fromkeys(CAUSES, 0.5)), 99),
        # Each of A, B and C ends as the next arrives, C at 72. E is launched at 92 and runs from 94 to 96.5.
        (Edit(device={"computes": 0.5}), 96.5),
    ],
)
def test_five_kernels(edit, duration):
    assert Replay(five_kernels()).run(edit).duration_ns == pytest.approx(duration, abs=0.5)


def test_the_schedule_of_five_kernels():
    recorded = Replay(five_kernels())
    assert recorded.schedule().starts.tolist() == [42, 62, 82, 114, 124]
    quicker = recorded.on_top_of(Edit(segments=np.full(6, 0.5))).schedule()
    assert (quicker.starts.tolist(), quicker.waited.tolist()) == ([22, 42, 62, 89, 94], [52])


def test_a_kernel_that_is_never_launched():
    # Without C, the sync ends with B at 82, and E runs from 104.
    assert Replay(five_kernels()).run(Edit(activities=np.array([1, 1, 0, 1, 1]))).duration_ns == 109
