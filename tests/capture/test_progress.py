"""What whyidle says while the user waits."""

from whyidle.capture.launcher.progress import Progress
from whyidle.capture.options import Options


def test_only_a_long_stage_is_announced_and_only_once(capsys):
    progress = Progress(Options())
    for now, part in [
        (0, {"source": "optimizer", "recording": True}),
        (1, {"source": "optimizer", "recording": True}),
        *((now, {"source": "cycle", "recording": True}) for now in range(2, 9)),
        *((now, {"saving": True}) for now in range(9, 40)),
        *((now, {"done": True}) for now in range(40, 99)),
    ]:
        progress.tell([part], now)
    cycle, saving = capsys.readouterr().err.splitlines()
    assert "whole cycle" in cycle
    assert "paused" in saving
    assert "--no-stacks" in saving
