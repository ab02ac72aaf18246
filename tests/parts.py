"""The real parts that tests run against. `tests/run.py` installs them under `.parts/`."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PARTS = Path(os.environ.get("WHYIDLE_TEST_PARTS", ROOT / ".parts"))
SHARED = Path(os.environ.get("WHYIDLE_TEST_DATA", ROOT.parent / "shared"))
SAMPLES = ROOT / "sample_traces"
WHYIDLE = [sys.executable, "-m", "whyidle.cli"]


def need(found, what):
    """Return the part, or skip with the reason. In CI, conftest.py turns such a skip into a failure."""
    if not found:
        pytest.skip(f"{what} is not installed")
    return found


def nsys():
    bundled = next(PARTS.glob("nsys/nsight-compute*/host/target-linux-x64/nsys"), None)
    given = os.environ.get("WHYIDLE_NSYS")
    return Path(need(shutil.which(given) if given else bundled or shutil.which("nsys"), "nsys"))


def python_with(part):
    """The interpreter of an environment of its own, without whyidle: `oldtorch` or `tensorflow`."""
    return need(next(PARTS.glob(f"{part}/bin/python"), None), f"the {part} environment")


def deepspeed():
    """The folder to put on PYTHONPATH."""
    return need((PARTS / "deepspeed").exists() and PARTS / "deepspeed", "DeepSpeed")


def trackers():
    """The folder to put on PYTHONPATH."""
    return need(next(PARTS.glob("trackers/lib/*/site-packages/mlflow"), None), "MLflow").parent


def chromium():
    return need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")


def firefox():
    return need(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox")


def shared(folder):
    return need((SHARED / folder).exists() and SHARED / folder, f"the test data in {SHARED / folder}")


def torch_events(name):
    """The events of a public trace, for a test to edit."""
    return json.loads(gzip.decompress(shared(f"corpus/torch/{name}.json.gz").read_bytes()))["traceEvents"]


def whyidle(*arguments, **options):
    """Run the command as a user does."""
    options = {"capture_output": True, "encoding": "utf-8", "errors": "replace", "timeout": 300, **options}
    return subprocess.run([*WHYIDLE, *map(str, arguments)], **options)
