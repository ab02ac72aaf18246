"""What whyidle says while the user waits."""

import pytest

from whyidle.capture.launcher.progress import Progress
from whyidle.capture.launcher.slowdown import Slowdown
from whyidle.capture.options import Options


def test_only_a_long_stage_is_announced_and_only_once(capsys):
    progress = Progress(Options())
    for now, part in [
        (0, {"stage": "timing"}),
        (1, {"stage": "timing"}),
        *((now, {"stage": "recording"}) for now in range(2, 9)),
        *((now, {"stage": "saving"}) for now in range(9, 40)),
        *((now, {"stage": "done", "done": True}) for now in range(40, 99)),
    ]:
        progress.tell([part], now)
    recording, saving = capsys.readouterr().err.splitlines()
    assert "may run slower" in recording
    assert "paused" in saving
    assert "--no-stacks" in saving


@pytest.mark.parametrize(
    ("step_ms", "gpus", "is_told"), [(13, ["GPU-a"], True), (10, ["GPU-a"], False), (13, [], False)]
)
def test_a_job_that_goes_on_is_told_the_slowdown_that_was_measured(capsys, step_ms, gpus, is_told):
    slowdown, ns = Slowdown(), 0
    for second in range(8):
        ns += 100 * step_ms * 10**6 + 5 * 10**9 * (second == 2)  # a checkpoint is no slowdown
        run = {"steps": 100 * second, "duration_ns": ns}
        slowdown.tell({"trace": {"unprofiled_step_ns": [10**7]}, "whole_run": {"run": run}, "gpus": gpus})
    said = capsys.readouterr().err
    assert said.count("\n") == said.count("10.00 ms before the profile, and now takes 30% longer") == is_told
