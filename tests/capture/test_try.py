"""`whyidle try` on real programs. Whether a fix is faster depends on the machine, so no test asks that."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys

import psutil
import pytest

from tests import parts
from tests.capture.runs import HARM, PROGRAMS, environment, script, torchrun, wait_for
from tests.capture.test_ssh import server  # noqa: F401
from whyidle.analyze.trials import losses
from whyidle.capture.sandbox.opening import opened
from whyidle.capture.trials.fixes import FIXES
from whyidle.capture.trials.plan import Plan
from whyidle.cli.trying.contest import Contest
from whyidle.cli.trying.patch import Patch
from whyidle.cli.trying.runner import Runner

pytestmark = pytest.mark.slow

# ruff: noqa: F811

TRIALS = PROGRAMS / "trials"
SHORT = Plan(steps=12, warm_up=3, limit=600)
TRAINS = "import os, gc, time, torch\nfrom loop import model, optimizer, train\n"
current = []  # the sandbox of the test that is running
FOR_EVER = "while True:\n    train(torch.randn(4, 32), 0)\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", f"{TRIALS}:{HARM}")


@pytest.fixture(autouse=True)
def sandbox(in_own_folder):
    with opened() as found:
        current[:] = [found.required()]
        yield current[0]


def timed(command, *fixes, python=sys.executable, **plan):
    words = command if isinstance(command, list) else [command]
    chosen = [fix.partition("=")[::2] for fix in fixes]
    return Runner(tuple(map(str, [python, *words])), 1, current[0]).time(SHORT._replace(fixes=chosen, **plan))


def lines_of(run):
    """For each fix, the user's lines at which it took effect."""
    assert run.error is None
    return [sorted({site[-1][1] if site else 0 for site in effect.sites}) for effect in run.effects]


def results(plain, fixed, rounding=0.0):
    assert plain.error is None and fixed.error is None
    return losses.compare(plain.values, fixed.values, [], rounding).results


def patched(fix, run):
    patch = Patch()
    id, _, value = fix.partition("=")
    chosen = FIXES[id](value)
    chosen.code = run.effects[-1].code
    assert patch.add(chosen, run, "torch")
    return patch.diff().decode()


def tried(*words, **options):
    done = parts.whyidle("try", "--json", "--seconds", 0.2, *words, timeout=1500, **options)
    assert done.returncode == 0, done.stderr
    assert "started several times" in done.stderr
    return json.loads(done.stdout)


@pytest.mark.thorough
def test_a_findings_fix_is_tried_and_its_patch_applies(tmp_path):
    # The fault is a hundred times the rest, which no noise hides.
    text = TRAINS + "junk = [[] for _ in range(1_000_000)]\n" + FOR_EVER + "    gc.collect()\n"
    program = script(tmp_path, text)
    outputs = ["--patch", "fix.diff", "-o", "page.html", "--markdown", "answer.md"]
    answer = tried(*outputs, "--", sys.executable, program.name, "--token", "hunter2")
    assert "| kept |" in (tmp_path / "answer.md").read_text() and "hunter2" not in answer["command"]
    first = answer["trials"][0]
    assert (first["fix"], first["kept"], first["results"]) == ("no_gc_collect", True, "identical")
    assert first["where"] == ["program.py:6"] and first["gain_low"] <= first["gain"] <= first["gain_high"]
    assert program.read_text() == text
    subprocess.run(["git", "apply", "fix.diff"], check=True)
    assert "collect" not in program.read_text()
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "answer.md",
        "fix.diff",
        "page.html",
        "program.py",
    ]


def test_fixes_that_leave_the_losses_identical(tmp_path):
    text = """
def logged(function):
    return lambda *args: function(*args)
class Log:
    @logged
    def send(self, value):
        super().__init__()
        assert step == 0 or os.environ.get("PLAIN")
os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
torch.autograd.set_detect_anomaly(True)
gc.collect()
for step in range(1000):
    train(torch.randn(4, 32), 0)
    torch.cuda.empty_cache()
    gc.collect(0)
    if step:
        Log().send(1)
"""
    program = script(tmp_path, TRAINS + text)
    names = ["no_launch_blocking", "no_anomaly_detection", "no_empty_cache", "no_gc_collect", "skip=Log.send"]
    fixed = timed(program, *names, "freeze_gc", "skip=absent")
    assert lines_of(fixed)[:5] == [[11], [12], [16], [17], [5]]
    assert [bool(lines) for lines in lines_of(fixed)[5:]] == [True, False]
    assert timed(program).error == "AssertionError"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAIN", "1")
        assert results(timed(program), fixed) == "identical"


@pytest.mark.parametrize("fixes", [["fused_optimizer", "threads=2", "compile"], ["autocast"]])
@pytest.mark.thorough
def test_fixes_that_round_differently_in_a_program_with_no_seed(tmp_path, fixes):
    text = """import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
while True:
    torch.nn.MSELoss()(model(torch.randn(16, 8)), torch.ones(16, 1)).backward()
    optimizer.step()
    optimizer.zero_grad()
    assert list(model.state_dict())[0] == "0.weight"
"""
    program = script(tmp_path, text)
    fixed = timed(program, *fixes)
    assert all(lines_of(fixed))
    assert results(timed(program), fixed, FIXES[fixes[-1]].rounding) == "close"
    assert fixes == ["autocast"] or "+model.forward = torch.compile(model.forward)" in patched(
        "compile", fixed
    )


@pytest.mark.thorough
def test_the_outputs_of_a_model_that_is_not_trained_are_compared(tmp_path):
    program = script(tmp_path, TRAINS + "while True:\n    model(torch.randn(4, 32))\n")
    plain, fixed = (timed(program, *fixes, source="module") for fixes in ([], ["autocast"]))
    assert len(plain.values) >= 12 and not plain.are_losses
    assert results(plain, fixed) == "different" and results(plain, fixed, 0.05) == "close"


@pytest.mark.thorough
def test_workers_draw_other_random_numbers_which_is_harmless(sandbox):
    runner = Runner((sys.executable, str(TRIALS / "no_workers.py")), 1, sandbox)
    contest = Contest(runner, SHORT._replace(steps=40), FIXES["workers"]("2"))
    contest.choose_value(["2"], None)
    contest.without.append(contest._run_without())
    likeness = contest.likeness()
    assert likeness.results == "close" and likeness.chance > 0


@pytest.mark.thorough
def test_a_dataset_that_stops_changing_is_not_harmless():
    plain, fixed = (timed(TRIALS / "curriculum.py", *fixes) for fixes in ([], ["persistent_workers"]))
    assert "`scale` changes between epochs" in fixed.effects[0].objection
    assert losses.compare(plain.values, fixed.values, [], 0).first_step == 3


@pytest.mark.parametrize("shards", [False, True])
@pytest.mark.thorough(after=1)
def test_workers_only_for_an_iterable_dataset_that_shards(tmp_path, shards):
    text = f"""
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = {"torch.utils.data.get_worker_info()" if shards else None}
        for number in range(worker.id if worker else 0, 999, worker.num_workers if worker else 1):
            yield torch.full((32,), number / 99)
for batch in torch.utils.data.DataLoader(Stream()):
    train(batch, 0)
"""
    run = timed(
        script(tmp_path, TRAINS + text),
        "workers=2",
        "persistent_workers",
        "pin_memory",
        "tf32",
        "cuda_graphs",
    )
    assert list(map(bool, lines_of(run))) == [shards, False, False, False, False]
    assert shards or "repeat every sample" in run.effects[0].why_no_effect


def test_the_fixes_that_need_a_gpu_on_pretend_ones(tmp_path):
    text = """import pretend_gpus, loop
class Model(torch.nn.Sequential):
    def forward(self, batch):
        return super().forward(batch)
loop.model = Model(model)
pretend_gpus.work(1)
torch.backends.cudnn.benchmark = True
torch.utils.data._utils.pin_memory.pin_memory = lambda batch, *_: batch
compiled = []
torch.compile = lambda call, mode: compiled.append(mode) or call
torch._dynamo.utils.counters["stats"]["unique_graphs"] = 1
torch.accelerator.is_available = lambda: False
loader = torch.utils.data.DataLoader(torch.randn(99, 32))
for batch in loader:
    pretend_gpus.work(1, 0.05)
    train(batch, 0)
    assert torch.get_float32_matmul_precision() == "high" and not torch.backends.cudnn.benchmark
    assert loader.pin_memory and compiled == ["reduce-overhead"] and pretend_gpus.contexts == {1}
"""
    run = timed(script(tmp_path, TRAINS + text), "tf32", "no_cudnn_benchmark", "pin_memory", "cuda_graphs")
    assert all(lines_of(run))
    assert run.step_ns >= 50_000_000  # the queued work counts, though the program never waits for it


@pytest.mark.thorough
def test_a_trial_that_crashes_or_hangs_says_so(tmp_path):
    assert "double backward" in timed(TRIALS / "second_derivative.py", "compile").error
    assert "hung" in timed(script(tmp_path, "import time; time.sleep(900)"), limit=1).error
    assert "out of memory" in timed(script(tmp_path, "import os; os.kill(os.getpid(), 9)")).error
    assert "ended before" in timed(script(tmp_path, "")).error


@pytest.mark.thorough
def test_no_output_has_a_secret_of_the_command_or_of_an_error(tmp_path):
    fails = "    if torch.get_num_threads() > 1:\n"
    fails += "        raise OSError(f'postgres://me:swordfish@db {sys.argv[2]}')\n"
    program = script(tmp_path, TRAINS + "import sys\n" + FOR_EVER + fails)
    secrets = ["hunter2", "hf_" + "aBcDeFgHij" * 3, "0123456789abcdef" * 2, "opensesame"]
    words = ["--key", secrets[0], secrets[1], "--wandb", secrets[2], f'{{"token": "{secrets[3]}"}}']
    outputs = ["-o", "page.html", "--markdown", "answer.md"]
    answer = tried("--fix", "threads=2", *outputs, "--", sys.executable, program, *words)
    assert answer["trials"][0]["reason"] == "OSError: postgres://***@db ***"
    shown = json.dumps(answer) + (tmp_path / "page.html").read_text() + (tmp_path / "answer.md").read_text()
    assert [secret for secret in [*secrets, "swordfish"] if secret in shown] == []


def users_files(folder):
    names = "last.pt best.pt copy.pt previous.pt model.safetensors losses.npy weights.h5"
    names += " log.txt config.json old/a"
    (folder / "old").mkdir()
    for name in names.split():
        (folder / name).write_text("the user's")
    with contextlib.closing(sqlite3.connect(folder / "study.db")) as db:
        db.execute("CREATE TABLE users (own)")
    (folder / "latest").symlink_to("old")
    return state_of(folder)


def state_of(folder):
    files = {
        file: file.is_file() and (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*")
    }
    return files, (folder / "latest").readlink()


def processes_in(folder):
    """Those of the program: all but the test itself, and the holder of its sandbox."""
    found = (each for each in psutil.process_iter(["cwd", "cmdline"]) if each.info["cwd"] == str(folder))
    return [each for each in found if each != psutil.Process() and "holder" not in str(each.info["cmdline"])]


def test_neither_a_timed_nor_a_recorded_run_leaves_a_file_or_a_process(tmp_path, monkeypatch, sandbox):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    before = users_files(tmp_path)
    assert timed(TRIALS / "saves_files.py").error is None
    assert state_of(tmp_path) == before
    Runner((sys.executable, str(TRIALS / "saves_files.py")), 0.2, sandbox).diagnose(Plan())
    assert state_of(tmp_path) == before
    assert processes_in(tmp_path) == []


def test_files_are_safe_from_an_old_python_and_torch(tmp_path):
    (tmp_path / "last.pt").write_text("the user's")
    text = "import pathlib\ntorch.save(1, 'last.pt')\npathlib.Path('last.pt').write_text('')\n"
    text += "pathlib.Path('last.pt').unlink()\n"
    text += "for batch in torch.utils.data.DataLoader(torch.ones(99, 32)): train(batch)"
    run = timed(script(tmp_path, TRAINS + text), "workers=2", python=parts.python_with("oldtorch"))
    assert all(lines_of(run)) and run.values and (tmp_path / "last.pt").read_text() == "the user's"


@pytest.mark.thorough
def test_under_torchrun(tmp_path):
    text = """torch.distributed.init_process_group("gloo")
import loop
loop.model = torch.nn.parallel.DistributedDataParallel(model)
"""
    command = [*torchrun(2), script(tmp_path, TRAINS + text + FOR_EVER + "    gc.collect(0)\n")]
    plain, fixed = timed(command), timed(command, "no_gc_collect")
    assert lines_of(fixed) == [[8]] and results(plain, fixed) == "identical"
    assert processes_in(tmp_path) == []


@pytest.mark.thorough
def test_a_hugging_face_trainer(tmp_path):
    command = [PROGRAMS / "hf_trainer.py", "out"]
    plain, fixed = timed(command), timed(command, "workers=2")
    assert results(plain, fixed) == "identical"
    assert "+    dataloader_num_workers=2," in patched("workers=2", fixed)
    assert not list(tmp_path.iterdir())


@pytest.mark.thorough
def test_lightning(tmp_path):
    command = [PROGRAMS / "lightning_fit.py", "out"]
    plain, fixed = timed(command), timed(command, "workers=2", steps=104)  # past a checkpoint
    assert results(plain, fixed) == "identical"
    assert patched("workers=2", fixed).count("num_workers=2") == 2
    assert not list(tmp_path.iterdir())


def test_jax(tmp_path):
    settings = 'jax.config.update("jax_debug_nans", True)\n'
    settings += 'jax.config.update("jax_default_matmul_precision", "highest")\n'
    text = (PROGRAMS / "jax_loop.py").read_text().replace("mode = sys", settings + "mode = sys")
    command = [script(tmp_path, text), "plain"]
    plain, fixed = timed(command), timed(command, "no_anomaly_detection", "tf32")
    assert all(lines_of(fixed)) and plain.are_losses and len(plain.values) == 15
    assert results(plain, fixed) == "identical"


@pytest.mark.thorough
def test_keras(tmp_path):
    text = """import sys, keras, numpy as np, tensorflow as tf
tf.config.experimental.enable_tensor_float_32_execution(False)
model = keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(1)])
model.compile("sgd", "mse")
if sys.argv[1:]:
    tf.train.Checkpoint(model).save("checkpoint")
model.fit(np.random.rand(800, 4), np.ones(800), batch_size=8, verbose=0)
"""
    program, python = script(tmp_path, text), parts.python_with("tensorflow")
    plain, fixed = (
        timed(program, *fixes, python=python) for fixes in ([], ["tf32", "threads=1", "autocast"])
    )
    assert all(lines_of(fixed)) and results(plain, fixed, 0.05) == "close"
    assert timed([program, "save"], python=python).error is None
    assert list(tmp_path.iterdir()) == [program]


@pytest.mark.thorough
def test_over_ssh(server, tmp_path):
    for name in ("loop.py", "slow_logger.py"):
        shutil.copy(TRIALS / name, server.home)
    words = ["--ssh", "box", "--ssh-dir", "~", "--fix", "skip=send_metrics", "--fix", "tf32"]
    answer = tried(
        *words, "--", parts.python_with("oldtorch"), "slow_logger.py", env=environment(**server.env)
    )
    skip, tf32 = answer["trials"]
    assert (skip["where"], skip["results"]) == (["slow_logger.py:17"], "identical")
    assert (tf32["outcome"], tf32["gain"]) == ("failed", None) and "did not take effect" in tf32["reason"]
    assert sorted(file.name for file in server.home.iterdir()) == ["loop.py", "slow_logger.py"]


@pytest.mark.parametrize("victim", ["whyidle", "its connections"])
@pytest.mark.thorough(after=1)
def test_nothing_stays_on_the_server_after_a_kill(server, victim):
    temporary = server.root / "tmp"
    temporary.mkdir()
    script(server.home, "import os\nopen('model.pt', 'w')\nos.execvp('sleep', ['sleep', '900'])")
    words = ["--ssh", "box", "--ssh-dir", "~", "--ssh-setup", f"export TMPDIR={temporary}"]
    line = [*parts.WHYIDLE, "try", *words, "--", sys.executable, "program.py"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=environment(**server.env)) as process:
        wait_for(lambda: any(each.info["cmdline"] == ["sleep", "900"] for each in processes_in(server.home)))
        whyidle = psutil.Process(process.pid)
        for each in [whyidle] if victim == "whyidle" else whyidle.children():
            each.kill()
        assert victim == "whyidle" or "the trial on box has been stopped" in process.stderr.read()
        wait_for(lambda: not processes_in(server.home) and not list(temporary.iterdir()))
    assert [file.name for file in server.home.iterdir()] == ["program.py"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fix", "faster", "--", "python"], "there is no fix 'faster'"),
        (["--fix", "workers=0", "--", "python"], "a number above 0"),
        (["--fix", "workers=2", "--fix", "workers=4", "--", "python"], "give workers once"),
        (["--fix", "skip", "--", "python"], "a function's name"),
        (["--patch", "absent/a.diff", "--", sys.executable], "no such folder"),
        (["--patch", TRIALS / "loop.py", "--", sys.executable], "a file of another kind"),
        (["--ssh", "box", "--network", "--", "srun", "python"], "outside the sandbox"),
        (["--", "absent-program"], "no such program"),
        (["--", sys.executable, "-c", "1 / 0"], "ZeroDivisionError"),
        (["--", sys.executable, "-c", "pass"], "no steps were found"),
    ],
)
def test_bad_usage(words, message):
    done = parts.whyidle("try", *words)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
