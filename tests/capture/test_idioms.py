"""Each idiom of the catalogue, in a program that is recorded on a CPU."""

import json
import sys

import pytest

from tests import agreement, parts, runs
from tests.capture.runs import description, environment, run, run_as_plain, script
from tests.capture.simulated import stack
from tests.simulator import MS
from tests.test_corpus import check_diagnosis, report_on
from tests.test_findings import diagnose, loop, model  # noqa: F401
from tests.test_loop import collecting
from whyidle.analyze import analyze
from whyidle.analyze.diagnosis.findings import idioms

pytestmark = pytest.mark.slow
# ruff: noqa: F811
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
# By program, the idiom that it shows, if it has one.
SHARED = {
    "rows_in_memory": "rows_in_memory",
    "dense_embedding": "dense_embedding",
    "many_tensors_a_batch": "many_tensors",
    "slow_sampler": "slow_sampler",
    "one_slow_sample": "one_slow_sample",
    "list_of_arrays": "list_of_arrays",
    "averaged_weights": "averaged_weights",
    "shuffle_buffer": "first_batches",
    "padded_batches": "padding",
    "transform_modules": "preparing_in_the_loop",
    "one_row_at_a_time": None,
}
ON_A_GPU = {"checkpointing": "lora_llama", "layout_changes": "unet", "attention_plans": "generate_llama"}
# A frame of each library's, under which the time goes.
CALLS = {
    "growing_table": ["pandas/core/reshape/concat.py(382): concat"],
    "pandas_rows": ["pandas/core/indexing.py(1191): __getitem__"],
    "starting_processes": ["multiprocessing/pool.py(183): __init__"],
    "histograms": ["torch/utils/tensorboard/writer.py(485): add_histogram"],
    "scikit_learn_metrics": ["sklearn/metrics/_ranking.py(420): roc_auc_score"],
    "augmenting_large_pictures": [
        "torchvision/transforms/functional.py(905): adjust_hue",
        "torchvision/transforms/functional.py(387): resize",
    ],
}
# Other ways to write these faults. Each program begins with START, and is stopped once it is recorded.
START = """import time, numpy as np, pandas as pd, torch
from torch import nn
head = nn.Linear(8, 1)
def train(model, *inputs):
    optimizer.zero_grad()
    model(*inputs).mean().backward()
    optimizer.step()
def begin(model):
    global optimizer
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    return range(10**6)
"""
AVERAGE = """network = nn.Sequential(*[nn.Linear(8, 8) for _ in range(300)])
shadow = {name: each.detach().clone() for name, each in network.named_parameters()}
def update():
    for name, each in network.named_parameters():
        %s
for _ in begin(head):
    train(head, torch.ones(8))
    update()
"""
TEXTS = """model = nn.Sequential(nn.Embedding(9, 64), nn.TransformerEncoderLayer(64, 2, batch_first=True))
def collate(rows):
    ids = torch.zeros(len(rows), 256, dtype=torch.long)
    for row, length in zip(ids, rows):
        row[%s] = 1
    return ids, rows
begin(model)
for ids, _ in torch.utils.data.DataLoader([5, 30, 12, 20] * 10**5, 8, collate_fn=collate):
    train(model, ids)
"""
ROWS = """loader = torch.utils.data.DataLoader(%s, 2048, shuffle=True, %s)
for _ in begin(head):
    for batch in loader:
        train(head, batch)
"""
PREDICTS = """def make():
    return nn.Sequential(*[nn.Linear(64, 64) for _ in range(30)]).eval()
with torch.no_grad():
    for step in range(10**6):
        model = %s
        model(torch.ones(64))
"""
FORMS = {
    "dense_embedding": """model = nn.EmbeddingBag(300_000, 32)
for _ in begin(model):
    train(model, torch.randint(300_000, (64, 12)))
""",
    "averaged_copies": AVERAGE % "shadow[name] = 0.99 * shadow[name] + (1 - 0.99) * each.data",
    "padding": TEXTS % ":length",
    "pandas_rows": """table = pd.DataFrame(np.ones((10**5, 8), "float32"))
class Rows:
    def __getitem__(self, row):
        return table.loc[row % len(table)].values.copy()
for batch in torch.utils.data.DataLoader(Rows(), 256, sampler=begin(head)):
    train(head, batch)
""",
    "growing_table": """log = pd.DataFrame(np.ones((10**5, 8)))
for _ in begin(head):
    train(head, torch.ones(8))
    log.loc[len(log)] = 0.0
""",
    "rows_in_memory": ROWS % ("list(torch.ones(50_000, 8))", ""),
    "rows_in_memory, with workers": ROWS % ("torch.ones(10**6, 8)", "num_workers=1"),
    "slow_sampler": """class Sampler:
    def __iter__(self):
        time.sleep(0.4)
        return iter(range(1600))
loader = torch.utils.data.DataLoader(torch.ones(1600, 8), 16, sampler=Sampler())
for _ in begin(head):
    for batch in loader:
        train(head, batch)
        time.sleep(0.002)
""",
    "model_made_again": PREDICTS % "make()",
    "iterator_for_each_batch": """loader = torch.utils.data.DataLoader(torch.ones(10**6, 8), 4, shuffle=True)
for _ in begin(head):
    train(head, next(iter(loader)))
""",
    "pretrained_for_each_sample": """class Rows:
    def from_pretrained(self):
        time.sleep(0.002)
    def __getitem__(self, row):
        self.from_pretrained()
        return torch.ones(8)
for batch in torch.utils.data.DataLoader(Rows(), 8, sampler=begin(head)):
    train(head, batch)
""",
    "pausing_for_an_answer": """import subprocess, sys
for step in begin(head):
    train(head, torch.ones(8))
    time.sleep(0.002)
    if step % 30 == 0:
        subprocess.run([sys.executable, "-I", "-c", "import time; time.sleep(0.2)"])
""",
    "preparing_in_the_loop": """def read(lines):
    return torch.from_numpy(np.loadtxt(lines, "float32"))
with torch.no_grad():
    while True:
        head(read(["1 2 3 4 5 6 7 8"] * 9000)[:64])
""",
}
# Each of these resembles an idiom, and is not it.
LOOK_ALIKES = {
    "model_made_again": PREDICTS % "model if step % 12 else make()",
    "averaged_copies": AVERAGE % "shadow[name] = 0.9 * shadow[name] + 0.1 * (each.grad or 0)",
    "rows_in_memory": ROWS % ("['1'] * 10**6", "collate_fn=lambda rows: torch.ones(sum(map(eval, rows)), 8)"),
    "padding": TEXTS % "length",  # a table of labels, each with a single 1
}


def shows(report, idiom):
    return any(idioms.catalogue()[idiom].says in each.summary for each in report.findings)


def test_each_idiom_is_tested():
    tested = {
        *filter(None, SHARED.values()),
        *ON_A_GPU,
        *CALLS,
        *(each.partition(",")[0] for each in FORMS),
        "sleeping",
        "pausing_for_a_rank",
    }
    assert tested == set(idioms.catalogue())


@pytest.mark.parametrize(("line", "sleeps"), [("time.sleep(0.3)", True), ("count_asleep(sheep)", False)])
def test_a_pause_that_sleeps_is_told_so(tmp_path, line, sleeps):
    assert shows(analyze(collecting(tmp_path, 300, line)), "sleeping") == sleeps


def test_a_pause_at_a_barrier_is_another_ranks(tmp_path):
    barrier = stack(
        runs.MAIN, f"{runs.LOOP}:15", f"{runs.LIB}/torch/distributed/distributed_c10d.py:barrier:9"
    )
    program = runs.Program()
    for _ in range(10):
        program.steps(50)
        program.spend(500, barrier)
    assert shows(analyze(program.write_capture(tmp_path, loop(model()), 10)), "pausing_for_a_rank")


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.thorough(after=2)
@pytest.mark.alone
def test_a_program_gets_its_own_cure(tmp_path, name):
    folder = parts.shared("programs/advice")
    run(tmp_path, "--", sys.executable, "-B", folder / f"{name}.py", env=NO_GPU)
    report = analyze(tmp_path)
    check_diagnosis(report, json.loads((folder / "expected.json").read_text(encoding="utf-8"))[name])
    assert not SHARED[name] or shows(report, SHARED[name])


def test_a_gain_that_takes_in_the_collections_says_so():
    report = report_on("field/recommender")
    summary = report.findings[0].summary
    assert summary.endswith("Another 8.33 ms a step (34% of the time) goes to garbage collection.")
    assert [row.share for row in report.breakdown if row.phase == "collection"] == [
        pytest.approx(0.34, abs=0.005)
    ]


@pytest.mark.thorough
@pytest.mark.alone
def test_a_table_in_memory_is_known_from_samples_alone(tmp_path):
    """A short program may end before its steps are steady enough to be profiled."""
    program = parts.shared("programs/advice") / "rows_in_memory.py"
    run(tmp_path, "--warmup", "1000", "--", sys.executable, "-B", program, env=NO_GPU)
    report = analyze(tmp_path)
    assert "No profiler ran" in report.verdict.headline and "dataloader.py" not in report.verdict.headline
    agreement.check(report)
    assert report.findings[0].fixes[0].id == "whole_batches"


@pytest.mark.parametrize(
    ("idiom", "is_it"), [*((each, True) for each in FORMS), *((each, False) for each in LOOK_ALIKES)]
)
@pytest.mark.thorough
@pytest.mark.alone
def test_another_form_is_told_from_a_look_alike(tmp_path, idiom, is_it):
    program = script(tmp_path, START + (FORMS if is_it else LOOK_ALIKES)[idiom])
    run(tmp_path / "capture", "--stop", "--watch", 2, "--", sys.executable, program, env=NO_GPU)
    report = analyze(tmp_path / "capture")
    assert report.profiler["engine"] == "torch" and shows(report, idiom.partition(",")[0]) is is_it


@pytest.mark.parametrize("idiom", ON_A_GPU)
def test_a_capture_from_a_gpu_shows_it(idiom):
    assert shows(report_on(f"field/{ON_A_GPU[idiom]}"), idiom)


@pytest.mark.parametrize("idiom", CALLS)
def test_a_known_call_gets_its_own_sentence(diagnose, idiom):
    def prepare(frames):
        def part(sim):
            for frame, ms in zip(frames, (20, 1), strict=False):
                with sim.frame("train.py(9): prepare", frame):
                    sim.work(ms * MS)

        return diagnose(loop(part, model()))

    report = prepare(CALLS[idiom])
    assert shows(report, idiom) and "whole arrays" not in report.findings[0].fix
    assert not shows(prepare(["numpy/lib/_function_base_impl.py(9): median"]), idiom)


def test_pictures_that_are_resized_first_are_not_told_to_be(diagnose):
    def prepare(sim):
        for frame, ms in zip(reversed(CALLS["augmenting_large_pictures"]), (1, 20), strict=True):
            with sim.frame("train.py(9): prepare", frame):
                sim.work(ms * MS)

    assert not shows(diagnose(loop(prepare, model())), "augmenting_large_pictures")


@pytest.mark.thorough
def test_a_trial_keeps_the_edit_that_an_idiom_names(tmp_path):
    command = [sys.executable, "-B", parts.shared("programs/advice") / "rows_in_memory.py"]
    done = parts.whyidle("try", "--json", "--seconds", 0.5, "--", *command, cwd=tmp_path)
    first = json.loads(done.stdout)["trials"][0]
    assert (first["fix"], first["kept"], first["results"]) == ("whole_batches", True, "identical"), (
        done.stderr
    )


def test_a_custom_function_under_no_grad_is_not_taken_for_gradients_left_on():
    assert "gradients_left_on" not in [each.id for each in report_on("field/neural_ode").findings]


PIECES = """import sys, time, torch
class Batch:
    def __init__(self, rows):
        time.sleep(0.004)
        self.x, self.notes = torch.stack(rows), {at: torch.ones(1) for at in range(int(sys.argv[1]))}
    def __getattr__(self, name):
        print("looked into")
        raise AttributeError(name)
model = torch.nn.Linear(4, 1)
for batch in torch.utils.data.DataLoader([torch.ones(4)] * 600, 2, collate_fn=Batch):
    model(batch.x).sum().backward()
    time.sleep(0.004)
"""


@pytest.mark.thorough
def test_workers_are_promised_little_for_a_batch_of_many_tensors(tmp_path):
    def promised(notes):
        command = [sys.executable, script(tmp_path, PIECES), notes]
        run_as_plain(tmp_path / str(notes), command, env=NO_GPU)
        findings = analyze(tmp_path / str(notes)).findings
        return sum(each.share for each in findings if "num_workers" in each.fix)

    assert promised(0) > 0.3 and promised(30) < 0.05


def test_a_short_read_of_a_list_is_no_overhead_of_ops(diagnose):
    def convert(sim):
        with sim.frame("train.py(9): sample", "<built-in method tensor of type object at 0x7f>"):
            sim.work(2 * MS)

    report = diagnose(loop(convert, model(MS // 10)))
    assert [each.share > 0.2 for each in report.findings if each.id == "host_code"] == [True]


TWO_LISTS = """import numpy as np, torch
rows, model = list(np.ones((64, 512), "float32")), torch.nn.Linear(512, 1)
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for _ in range(100_000):
    states = torch.tensor(rows * 2)
    others = torch.tensor(rows)
    (model(states).mean() + model(others).mean()).backward()
    optimizer.step()
"""


@pytest.mark.thorough
@pytest.mark.alone
def test_a_trial_goes_on_to_the_next_line_that_needs_the_same_edit(tmp_path):
    command = [sys.executable, script(tmp_path, TWO_LISTS).name]
    done = parts.whyidle("try", "--json", "--seconds", 0.5, "--", *command, cwd=tmp_path, env=environment())
    trials = json.loads(done.stdout)["trials"]
    kept = [each["where"] for each in trials if each["kept"] and each["fix"] == "stack_arrays"]
    assert sorted(kept) == [["program.py:5"], ["program.py:6"]], trials


PADDED = """import torch
torch.manual_seed(0)
tokens = torch.zeros(400, 64, dtype=torch.int64)
tokens[:, :10] = torch.arange(1, 11)
model = torch.nn.Linear(64, 1)
for batch in torch.utils.data.DataLoader(%s, 4, shuffle=True):
    table = batch["mask"] if isinstance(batch, dict) else batch[-1]
    print(model(table.float()).sum().item(), table.dtype, torch.rand(1))
"""


@pytest.mark.parametrize(
    "rows",
    ["torch.utils.data.TensorDataset(torch.rand(400), tokens)", "[{'mask': row > 0} for row in tokens]"],
)
@pytest.mark.thorough(after=1)
def test_padding_is_measured_and_the_program_stays_as_it_is(tmp_path, rows):
    program = script(tmp_path, PADDED % rows)
    run_as_plain(tmp_path / "capture", [sys.executable, program], env=NO_GPU)
    [loader] = [
        each
        for each in description(tmp_path / "capture")["traces"][0]["origins"]["entries"]
        if each["what"] == "loader"
    ]
    assert loader["widths"] and all(pair == [64, 10] for pair in loader["widths"])
