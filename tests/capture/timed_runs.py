"""Makes timed runs of a command in one sandbox, as `whyidle try` does, and prints their results as JSON.

usage: timed_runs.py RUNS [--network] [--unguarded] COMMAND...
The variable EDITED_FILES may hold an edit's files, as JSON.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from whyidle.capture.launcher import trial
from whyidle.capture.options import Options
from whyidle.capture.sandbox.opening import opened
from whyidle.capture.trials.plan import RESULT, Plan

runs, words = int(sys.argv[1]), sys.argv[2:]
command = [word for word in words if word not in ("--network", "--unguarded")]
results = []
with opened(network="--network" in words, unguarded="--unguarded" in words) as found:
    sandbox = found.required()
    files = json.loads(os.environ.get("EDITED_FILES", "{}"))
    plan = Plan("marks", 3, 1, limit=300, statements=[(path, 1, 1) for path in files if path.endswith(".py")])
    options = Options(trial=plan._asdict(), sandbox=sandbox._asdict(), files=files)
    for _ in range(runs):
        with tempfile.TemporaryDirectory(dir=sandbox.scratch) as folder:
            trial.run(command, Path(folder), options)
            results.append(
                {"error": None, **json.loads(Path(folder, RESULT).read_text()), "kind": sandbox.kind}
            )
print(json.dumps(results))
