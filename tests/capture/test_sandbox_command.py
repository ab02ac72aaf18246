"""`whyidle try` as a whole, on each kind of machine: what it says, and that it leaves nothing behind."""

import json
import os
import signal
import sys

import psutil
import pytest

from tests import parts
from tests.capture.machines import GUARDED, UNGUARDED, machine, on  # noqa: F401
from tests.capture.runs import PROGRAMS, wait_for

# ruff: noqa: F811

pytestmark = pytest.mark.slow
SAFETY = PROGRAMS / "safety"
USERS_FILES = {
    "backs_up_first": ["model.pt", "out/model.pt"],
    "native_writers": ["old/best.pt", "code.bak", "shared.bin", "model.pt"],
    "writes_outside": ["../elsewhere/best.pt"],
    "cache_variable": ["models/best.pt", "models/epoch_90.pt"],
    "cleans_output": ["out/logs/old.txt", "checkpoints/1.pt", "checkpoints/2.pt"],
}
# It starts a daemon that has neither its parent nor its environment, and saves if it is asked to stop.
STUBBORN = """
    import signal
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: Path("model.pt").write_text("trial"))
    Path("model.pt").write_text("trial")
    subprocess.run("env -i HOME=$HOME setsid sleep 900 &", shell=True)
    time.sleep(900)
"""


def bring(machine, name):
    for file in (f"{name}.py", "loop.py"):
        machine.write(file, text=(SAFETY / file).read_text())
    machine.write(*USERS_FILES[name])
    return [sys.executable, f"{name}.py"]


def is_sleeping(machine):
    return any(each.info["environ"].keys() == {"HOME"} for each in machine.processes())


@on("overlays-root", "landlock-user")
@pytest.mark.parametrize("name", USERS_FILES)
def test_a_program_that_would_destroy_its_users_files(machine, name):
    command = bring(machine, name)
    script = machine.project / command[1]
    script.write_text("from whyidle.capture import step as mark\n" + script.read_text() + "    mark()\n")
    (result,) = machine.timed(command, 1)
    assert (result["error"], result["refusals"]) == (None, [])


@on("overlays-user", "landlock-root", "neither-user")
@pytest.mark.thorough
def test_its_fix_is_found_and_the_patch_names_the_users_own_file(machine):
    command = bring(machine, "backs_up_first")
    before = machine.state()
    patch = machine.temporary / "fix.diff"
    done = machine.whyidle(
        "try", "--json", "--seconds", 0.3, "--patch", patch, *machine.flags, "--", *command
    )
    first = json.loads(done.stdout)["trials"][0]
    assert (first["fix"], first["results"]) == ("no_gc_collect", "identical")
    assert first["where"] == ["backs_up_first.py:19"] and str(machine.temporary) not in done.stdout
    assert not first["kept"] or patch.read_text().startswith("--- a/backs_up_first.py")
    patch.unlink(missing_ok=True)
    assert machine.state() == before


@on(*GUARDED, *UNGUARDED)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "kill_9"])
def test_nothing_outlives_whyidle_and_a_real_job_keeps_its_files(machine, number):
    machine.write("model.pt", "out/checkpoint-1")
    command = machine.program('shutil.rmtree("out")\nos.makedirs("out/checkpoint-2")\nif True:' + STUBBORN)
    with machine.start(*parts.WHYIDLE, "try", *machine.flags, *command, start_new_session=True) as process:
        wait_for(lambda: process.poll() is not None or is_sleeping(machine))
        machine.run("sh", "-c", "mkdir out/checkpoint-2; echo real >out/checkpoint-2/a; echo real >model.pt")
        before = machine.state("home")
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=120)[1]
    if number == signal.SIGINT:
        assert process.returncode == 130 and "Traceback" not in errors
    else:
        wait_for(lambda: not machine.processes())
    assert machine.processes() == [] and machine.state("home") == before
    assert os.listdir(machine.temporary) == []


@on("overlays-user", "landlock-user")
def test_the_program_dies_even_if_its_keeper_is_killed(machine):
    command = machine.program("os.execvpe('sleep', ['sleep', '900'], {'HOME': os.environ['HOME']})")
    with machine.start(*parts.WHYIDLE, "try", *command) as process:
        wait_for(lambda: process.poll() is not None or is_sleeping(machine))
        whyidle = psutil.Process(process.pid)
        for each in [whyidle, *whyidle.children()]:
            each.kill()
    wait_for(lambda: not machine.processes())


@on("overlays-user", "landlock-root")
@pytest.mark.thorough
def test_a_trainer_resumes_afterwards(machine):
    text = (PROGRAMS / "hf_trainer.py").read_text().replace("0.04 if sys.argv[2:] else 0.02", "0")
    text = text.replace("120 if sys.argv[2:] else 60", "int(sys.argv.pop())")
    text = text.replace('save_strategy="no"', "save_steps=5, save_total_limit=2")
    machine.write("train.py", text=text.replace(".train()", ".train(bool(os.listdir('out')))"))
    machine.write("train.py", text="import os\n" + (machine.project / "train.py").read_text())
    command = [sys.executable, "train.py", "out"]
    machine.run(*command, 10)
    before = machine.state()
    answer = json.loads(machine.whyidle("try", "--json", "--fix", "tf32", "--", *command, 9999).stdout)
    assert "uses no GPU" in answer["trials"][0]["reason"]
    assert machine.state() == before
    assert machine.run(*command, 15).stdout.startswith("15 ")
    assert sorted(os.listdir(machine.project / "out")) == ["checkpoint-10", "checkpoint-15"]


@on(*UNGUARDED)
def test_with_no_sandbox_it_refuses_and_says_why(machine):
    before = (command := machine.program("Path('model.pt').touch()"), machine.state())
    message = machine.whyidle("try", *command, code=2).stderr
    assert "no sandbox here" in message and "--unguarded" in message and "started several" not in message
    assert "namespaces with overlays cannot be used" in message and "Landlock cannot be used" in message
    assert machine.state() == before[1]


@on("neither-user")
def test_unguarded_names_what_it_cannot_copy(machine):
    command = machine.program("", steps="")
    machine.write("huge.pt")
    os.truncate(machine.project / "huge.pt", 5 * 10**9)
    assert (
        "or those too large to copy: huge.pt."
        in machine.whyidle("try", "--unguarded", *command, code=2).stderr
    )


@pytest.mark.parametrize(
    ("machine", "state", "found", "banner"),
    [
        (
            "overlays-user",
            "ok",
            "overlays",
            "nothing that it changes reaches your files, and with no network.",
        ),
        ("landlock-user", "limited", "Landlock", "in a private copy of this folder, where it cannot change"),
        (
            "neither-root",
            "missing",
            "none",
            "nothing stops it from uploading, or from changing files elsewhere",
        ),
    ],
    indirect=["machine"],
)
def test_doctor_and_the_banner_say_which_sandbox_it_is(machine, state, found, banner):
    checks = json.loads(machine.whyidle("doctor", "--json", "--python", "false").stdout)["checks"]
    (check,) = (each for each in checks if each["subject"] == "sandbox")
    assert check["state"] == state and check["found"].startswith(found)
    assert banner in machine.whyidle("try", *machine.flags, sys.executable, "-c", "", code=2).stderr


@on("landlock-user")
def test_a_refused_write_that_the_program_survives_is_a_warning(machine):
    command = machine.program(f"import torch\nos.system('touch {machine.home}/done')")
    answer = json.loads(machine.whyidle("try", "--json", "--seconds", 0.1, "--fix", "tf32", *command).stdout)
    (warning,) = (each["message"] for each in answer["warnings"] if each["code"] == "sandbox_refused")
    assert f"refused a write to {machine.home}/done" in warning
