"""A user's home on each kind of machine, for the tests of the sandbox."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import psutil
import pytest

from tests import parts
from tests.capture.pretend_machine import USER
from whyidle.capture.sandbox import files

HERE = Path(__file__).parent
GUARDED = ["overlays-root", "overlays-user", "landlock-root", "landlock-user"]
UNGUARDED = ["neither-root", "neither-user"]
BEFORE = (
    "import os, shutil, subprocess, sys, time\nfrom pathlib import Path\nfrom whyidle.capture import step\n"
)
STEPS = "\nwhile True:\n    step()\n    time.sleep(0.001)\n"


def on(*machines):
    return pytest.mark.parametrize("machine", machines, indirect=True)


@pytest.fixture
def machine(request):
    kind, who = request.param.split("-")
    parts.need(sys.platform == "linux", "Linux")
    if who == "root" and os.geteuid():
        pytest.skip("the tests are not run as root")
    # pytest's own folders are closed to other users.
    top = Path(tempfile.mkdtemp(prefix="w")).resolve()
    top.chmod(0o755)
    try:
        yield Machine(kind, who, top)
    finally:
        files.remove(str(top))


class Machine:
    def __init__(self, kind, who, top):
        self.kind, self.who, self.top = kind, who, top
        self.home, self.temporary = top / "home", top / "tmp"
        self.project = self.home / "project"
        self.prefix = []  # a command that starts the rest
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "HF_HOME"))},
            "HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "USER": "someone",
            "OMP_NUM_THREADS": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self.project.mkdir(parents=True)
        self.temporary.mkdir()
        self.hand_over()

    def hand_over(self):
        if self.who == "user" and os.geteuid() == 0:
            for path in self.top.rglob("*"):
                if path.lstat().st_uid == 0:
                    os.lchown(path, USER, USER)

    def write(self, *names, text="mine"):
        for name in names:
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)
        self.hand_over()

    def program(self, text, steps=STEPS):
        self.write("train.py", text=BEFORE + textwrap.dedent(text) + steps)
        return [sys.executable, "train.py"]

    def state(self, folder=""):
        """All that the user has. The time of each last change also shows one that was undone."""
        found = {}
        for path in (self.top / folder).rglob("*"):
            status = path.lstat()
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            changed_at = None if path == self.temporary else status.st_ctime_ns
            found[str(path.relative_to(self.top))] = (content, status.st_mode, changed_at)
        return found

    def start(self, *command, **options):
        line = [*self.prefix, sys.executable, HERE / "pretend_machine.py", self.kind, self.who, *command]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            list(map(str, line)), cwd=self.project, env=self.environment, text=True, **pipes, **options
        )

    def run(self, *command, code=0):
        with self.start(*command) as process:
            output, errors = process.communicate(timeout=1500)
        assert process.returncode == code, errors
        return subprocess.CompletedProcess(command, code, output, errors)

    def whyidle(self, *words, code=0):
        return self.run(*parts.WHYIDLE, *words, code=code)

    @property
    def flags(self):
        return ["--unguarded"] if self.kind == "neither" else []

    def timed(self, command, runs=2):
        """The runs' results. Whatever the program did, the user's files must be as they were."""
        before = self.state()
        results = json.loads(
            self.run(sys.executable, HERE / "timed_runs.py", runs, *self.flags, *command).stdout
        )
        assert self.state() == before
        assert results[0]["kind"] == {"neither": "unguarded", "watched": "overlays"}.get(self.kind, self.kind)
        return results

    def passes(self, text, *arguments, runs=2):
        """The program's own assertions hold in each run, and nothing is refused to it."""
        results = self.timed([*self.program(text), *arguments], runs)
        assert [(each["error"], each["refusals"]) for each in results] == [(None, [])] * runs, results

    def fails(self, text, *arguments):
        (result,) = self.timed([*self.program(text), *arguments], 1)
        assert result["error"]
        return " ".join([result["error"], *result["refusals"]])

    def processes(self):
        """Those of the program and of whyidle, which all have this home."""
        found = psutil.process_iter(["environ", "status"])
        living = (each for each in found if each.info["status"] != psutil.STATUS_ZOMBIE)
        return [each for each in living if str(self.home) in (each.info["environ"] or {}).get("HOME", "")]
