"""Programs with a planted fault, on a CPU. Gains depend on timing, so benchmarks/faults.py checks them."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests import agreement, parts
from tests.capture.runs import PROGRAMS, description, run, run_as_plain, script
from whyidle.analyze import analyze

pytestmark = pytest.mark.slow
PYTHON, FAULTS = sys.executable, PROGRAMS / "faults"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def record(folder, name, *arguments):
    run(folder, "--", PYTHON, FAULTS / f"{name}.py", *arguments, env=NO_GPU)
    return checked(folder)


def checked(folder):
    report = analyze(folder)
    agreement.check(report)
    assert not {"several_traces", "samples_missing"} & {warning.code for warning in report.warnings}
    return report


def functions(report):
    return [finding.place.function for finding in report.findings]


def said(report):
    return json.dumps(report.to_dict()["findings"]) + report.verdict.headline


@pytest.mark.thorough
@pytest.mark.alone
def test_slow_code_in_a_loaders_workers(tmp_path):
    report = record(tmp_path, "slow_in_workers")
    first = report.findings[0]
    assert (first.id, first.place.function, first.place.line) == ("input", "read_labels", 14)
    assert "DataLoader's workers" in first.summary
    assert first.share > 0.5 and not [each for each in report.findings[1:] if each.share]
    assert (report.throughput.samples_per_step, report.throughput.source) == (16, "loader")


def test_a_producer_is_the_limit_and_the_consumers_code_gains_nothing(tmp_path):
    assert functions(record(tmp_path, "producer_thread")) == ["decode_frames"]


@pytest.mark.thorough
def test_waiting_for_ones_own_pool_is_slowness(tmp_path):
    report = record(tmp_path, "thread_pool")
    assert functions(report) == ["decode", "write_rows"] and "a thread pool" in report.verdict.headline
    assert not re.search("not slowness|more requests|inputs are prepared", said(report))


@pytest.mark.thorough
def test_two_waits_are_two_findings(tmp_path):
    assert set(functions(record(tmp_path, "two_waits"))[:2]) == {"send_metrics", "fetch_batch"}


@pytest.mark.parametrize(
    ("name", "id", "code"),
    [
        ("new_iterator", "restarting_workers", "batches = iter(loader)"),
        ("automatic_gc", "automatic_gc", "gc.freeze()"),
        ("too_many_threads", "too_many_threads", "torch.set_num_threads("),
    ],
)
@pytest.mark.thorough
def test_a_fault_with_a_fix_of_one_line(tmp_path, name, id, code):
    first = record(tmp_path, name).findings[0]
    assert first.id == id and first.fixes[0].code.startswith(code)


@pytest.mark.thorough
def test_with_no_gpu_a_slow_line_does_not_get_the_models_arithmetic(tmp_path):
    text = """import time, torch
torch.set_num_threads(1)
model = torch.nn.Linear(512, 512)
with torch.no_grad():
    for _ in range(150):
        began = time.perf_counter()
        model(torch.ones(512, 512))
        time.sleep(9 * (time.perf_counter() - began))
"""
    run(tmp_path / "capture", "--", PYTHON, script(tmp_path, text), env=NO_GPU)
    first = checked(tmp_path / "capture").findings[0]
    assert first.place.line == 8 and first.share < 0.97


EPOCHS = """import torch
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def make():
    return torch.utils.data.DataLoader(torch.ones(4, 8), num_workers=2)
loaders = [make() for _ in range(2)]
for epoch in range(100):
    for batch in {}:
        model(batch).sum().backward()
        optimizer.step()
"""


@pytest.mark.parametrize(("loader", "fix"), [("make()", "one_loader"), ("loaders[0]", "persistent_workers")])
@pytest.mark.thorough
def test_workers_cannot_be_kept_by_a_loader_that_is_made_for_each_epoch(tmp_path, loader, fix):
    run(tmp_path / "capture", "--", PYTHON, script(tmp_path, EPOCHS.format(loader)), env=NO_GPU)
    (found,) = (each for each in checked(tmp_path / "capture").findings if each.id == "restarting_workers")
    assert found.fixes[0].id == fix


@pytest.mark.thorough
@pytest.mark.alone
def test_workers_that_are_tied_to_one_core(tmp_path):
    parts.need(hasattr(os, "sched_setaffinity") and os.cpu_count() > 1, "affinity over several cores")
    report = record(tmp_path, "one_core")
    assert report.findings[0].id == "cpu_affinity" and "num_workers" not in said(report)


@pytest.mark.thorough
def test_steps_and_memory_that_grow(tmp_path):
    report = record(tmp_path, "slows_down")
    assert (report.findings[0].id, functions(report)[0]) == ("growing_steps", "save_history")
    assert report.unprofiled.step_ns == pytest.approx(report.run.mean_step_ns, rel=0.15)
    assert ("growing_memory" in [finding.id for finding in report.findings]) == (sys.platform == "linux")


@pytest.mark.thorough
def test_a_rollout_of_one_state_at_a_time(tmp_path):
    report = record(tmp_path, "rollout", "long")
    first = report.findings[0]
    assert (first.place.function, first.fixes[0].id) == ("act", "larger_batch")  # it steps no environment
    assert not re.search("move its tensors|other processes", first.fix)


@pytest.mark.thorough
def test_a_larger_batch_is_faster_though_its_steps_are_longer(tmp_path):
    small, large = tmp_path / "small", tmp_path / "large"
    record(small, "batch_size"), record(large, "batch_size", "fixed")
    forwards = parts.whyidle("compare", small, large, "--json", "--fail-if-slower", 5)
    result = json.loads(forwards.stdout)
    assert forwards.returncode == 0 and re.match(
        r"B is .* faster \(\d+% less time\): a sample takes", result["headline"]
    )
    assert (result["per_sample"]["a_samples"], result["per_sample"]["b_samples"]) == (8, 128)
    assert parts.whyidle("compare", large, small, "--json", "--fail-if-slower", 5).returncode == 1


@pytest.mark.thorough
def test_stable_baselines_with_environments_in_other_processes(tmp_path):
    run_as_plain(tmp_path, [PYTHON, PROGRAMS / "sb3_subprocesses.py"], env=NO_GPU)
    first = checked(tmp_path).findings[0]
    assert first.place.function == "solve_contacts" and "2 other processes" in first.summary


@pytest.mark.thorough
def test_a_hugging_face_trainer_with_workers_and_a_slow_collator(tmp_path):
    command = [PYTHON, PROGRAMS / "hf_trainer.py", tmp_path, 2]
    run_as_plain(tmp_path / "capture", command, env={"HF_HUB_OFFLINE": 1})
    report = checked(tmp_path / "capture")
    assert functions(report)[0] == "tokenize_slowly" and "dataloader_num_workers" in report.findings[0].fix
    assert report.throughput.samples_per_step == 2 * 4


@pytest.mark.thorough
@pytest.mark.alone
def test_a_rollout_at_the_top_level_is_one_phase(tmp_path):
    run_as_plain(tmp_path, [PYTHON, PROGRAMS / "phases.py", "rollout"], env=NO_GPU)
    report = checked(tmp_path)
    assert functions(report)[0] == "move" and "one_at_a_time" in [finding.id for finding in report.findings]
    assert "Pauses between steps" not in [finding.title for finding in report.findings]
    assert len(list(tmp_path.glob("phase-*"))) == 1


@pytest.mark.thorough
def test_a_validation_gets_its_own_causes(tmp_path):
    run_as_plain(tmp_path, [PYTHON, PROGRAMS / "phases.py", "validation"], env=NO_GPU)
    report = checked(tmp_path)
    assert report.findings[0].title == "Waiting for read_image(), in validation"
    assert "gradients_left_on" in [finding.id for finding in report.findings]


POOL = """
import concurrent.futures, gc, multiprocessing, os, signal, sys, threading, time

def simulate(number):
    time.sleep(0.02)
    return number, threading.active_count(), gc.get_threshold(), signal.getsignal(15), sys.getprofile()

if __name__ == "__main__":
    import torch
    model, context = torch.nn.Identity(), multiprocessing.get_context(sys.argv[1])
    with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
        for _ in range(100):
            results = list(pool.map(simulate, range(4)))
            model(torch.ones(1))
    child = context.Process(target=sys.exit, args=[7])
    child.start(), child.join()
    print(results, child.exitcode)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.thorough
def test_a_pool_of_processes_is_sampled_and_left_as_it_is(tmp_path, method):
    folder = tmp_path / "capture"
    run_as_plain(folder, [PYTHON, script(tmp_path, POOL), method])
    first = checked(folder).findings[0]
    assert first.place.function == "simulate" and "a process pool" in first.summary
    assert len(description(folder)["traces"]) == 1


@pytest.mark.thorough
def test_a_child_of_a_bare_fork_has_one_thread(tmp_path):
    parts.need(sys.platform == "linux", "/proc")
    text = """
import os, time, torch
if os.fork() == 0:
    time.sleep(0.3)
    print(len(os.listdir("/proc/self/task")), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)]).stdout == "1\n"


TRANSFORMS = """
import io, sys, time, torch
class Resize(torch.nn.Module):
    def __init__(self):
        super().__init__()
        if "999" in "{0}":  # beside a larger model, it may have constants
            self.mean = torch.nn.Parameter(torch.zeros(3), requires_grad=False)
    def forward(self, picture):
        time.sleep(0.002)
        return picture[:32]
def load(picture, transform=torch.nn.Sequential(Resize(), torch.nn.Identity())):
    return transform(picture)
model = {0}
for _ in range(150):
    total = model(torch.stack([load(torch.ones(64)) for _ in range(8)])).sum()
print(total.shape)
"""


@pytest.mark.parametrize(
    "model",
    [
        "torch.nn.Linear(32, 1)",
        "torch.load('whole.pt', weights_only=False)",
        "torch.jit.load('frozen.pt')",
        "torch.nn.Linear(32, 999).requires_grad_(False)",
    ],
)
@pytest.mark.thorough(after=1)
def test_a_transform_that_is_a_module_is_no_step(tmp_path, model):
    saves = "m = torch.nn.Sequential(torch.nn.Linear(32, 1)).eval(); torch.save(m, 'whole.pt')"
    saves += "; torch.jit.freeze(torch.jit.script(m)).save('frozen.pt')"
    subprocess.run([PYTHON, "-c", f"import torch; {saves}"], cwd=tmp_path, check=True)
    command = [PYTHON, script(tmp_path, TRANSFORMS.format(model))]
    run_as_plain(tmp_path / "capture", command, env=NO_GPU, cwd=tmp_path)
    report = checked(tmp_path / "capture")
    assert report.run.steps == 150 and report.findings[0].place.text == "time.sleep(0.002)"


SHORT_CODE = """
import torch
def augment():
    return sum(i * i for i in range(40_000))
class Data(torch.utils.data.Dataset):
    def __len__(self): return 10**6
    def __getitem__(self, _):
        augment()
        return torch.randn(8)
model = torch.nn.Linear(8, 1)
for batch in torch.utils.data.DataLoader(Data(), batch_size=8, num_workers=2):
    model(batch)
"""


@pytest.mark.thorough
@pytest.mark.alone
def test_on_a_busy_machine_short_python_code_is_not_blamed_on_the_op_after_it(tmp_path):
    others = [subprocess.Popen([PYTHON, "-c", "while True: pass"]) for _ in range(2 * os.cpu_count())]
    try:
        run(
            tmp_path / "capture",
            "--stop",
            "--watch",
            8,
            "--",
            PYTHON,
            script(tmp_path, SHORT_CODE),
            env=NO_GPU,
        )
    finally:
        for other in others:
            other.kill()
            other.wait()
    report = checked(tmp_path / "capture")
    assert functions(report)[0] == "augment" and "__getitem__" not in functions(report)
    assert "busy_machine" in [warning.code for warning in report.warnings] and "disk" not in said(report)
