"""What whyidle says while the user waits."""

from whyidle.capture.launcher.progress import Progress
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
