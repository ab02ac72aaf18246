"""What a run's samples add to a simulated GPU's trace: waits, phases, growth, cores and samples a second."""

import contextlib
import json
import os
import shutil

import pytest

from tests import agreement, parts, runs
from tests.capture.simulated import stack
from tests.runs import MAIN, STD
from tests.simulator import MS, US, Simulator
from tests.test_findings import ids, loop, model
from whyidle.analyze import Trace, analyze, compare
from whyidle.analyze.comparison import gate
from whyidle.analyze.whole_run.trend import if_growing
from whyidle.batch.inputs import Inputs
from whyidle.capture.in_process.whole_run.sampler import ThreadSample

pytestmark = pytest.mark.slow

IN_MAIN = (MAIN, "train.py:main:21")
GET = stack(*IN_MAIN, f"{STD}/queue.py:get:1", f"{STD}/threading.py:wait:1")
WRITE, MODEL = stack(*IN_MAIN, "train.py:write:3"), stack(*IN_MAIN, "model.py:forward:9")
THREAD = (f"{STD}/threading.py:_bootstrap:1", f"{STD}/threading.py:run:1")
DECODE = stack(*THREAD, "data.py:produce:2", "data.py:decode:7")
FULL = stack(*THREAD, "data.py:produce:3", f"{STD}/queue.py:put:1", f"{STD}/threading.py:wait:1")
HEARTBEAT = stack(*THREAD, "log.py:heartbeat:4")


def call(name, ns):
    def part(sim):
        with sim.frame(name):
            sim.work(ns)

    return part


# 30 ms of writing and 5 ms of kernels. The queue has filled while the profiler started, so get() is quick.
CONSUMER = (call("queue.py(154): get", 20 * US), call("train.py(2): write", 30 * MS), model(), Simulator.item)


def consumer(*others, waits=15, computes=False):
    program = runs.Program()
    program.other_threads = [
        ThreadSample(9 + at, where, computes, cpu) for at, (where, cpu) in enumerate(others)
    ]
    for _ in range(200):
        program.spend(waits, GET)
        program.spend(30, WRITE)
        program.steps(1, 5, MODEL)
    return program


def checked(folder, **more):
    described = json.loads((folder / "capture.json").read_text())
    described["traces"][0] |= more
    (folder / "capture.json").write_text(json.dumps(described))
    agreement.check(report := analyze(folder))
    return report


def read_machine(program, free_cores=0.0, throttled=0.0, memory=lambda step: 10**9):
    for step in range(1, program.run.steps, 5):
        time = step * 50 * MS
        totals = round(free_cores * time), round(throttled * time)
        program.run._readings.append([time, step, None, memory(step), *totals])
    return program


@pytest.mark.parametrize(("tensors", "is_in_pieces"), [(1, False), (200, True)])
def test_a_wait_for_workers_does_not_hide_the_rest_of_loading(tmp_path, tensors, is_in_pieces):
    loader = f"{runs.LIB}/torch/utils/data/dataloader.py"
    in_loader = (*IN_MAIN, f"{loader}:__next__:1")
    receiving = f"{runs.LIB}/torch/multiprocessing/reductions.py:rebuild_storage_fd:1"
    working = stack(f"{runs.LIB}/torch/utils/data/_utils/worker.py:_worker_loop:1", f"{STD}/copy.py:copy:1")
    program = runs.Program()
    program.other_threads = [ThreadSample(9, working, True, 100)]
    for _ in range(200):
        program.spend(5, stack(*in_loader, f"{loader}:_get_data:1", receiving))
        program.spend(40, stack(*in_loader, f"{loader}:_next_index:1", "data.py:balance:3"))
        program.steps(1, 5, MODEL)

    def loading(sim):
        with sim.loader(workers=True):
            sim.work(45 * MS)

    folder = program.write_capture(tmp_path, loop(loading, model(), Simulator.item), 50)
    report = checked(folder, origins={"entries": [{"what": "loader", "kind": "", "tensors": tensors}]})
    first, second = report.findings[:2]
    assert (first.title, first.place.function) == ("A slow sampler", "balance") and first.share > 0.7
    assert ("many pieces" in second.title) is is_in_pieces


@pytest.mark.parametrize(("samples", "is_blamed"), [(1, False), (20, True)])
def test_one_late_sample_of_a_worker_does_not_explain_a_pause(tmp_path, samples, is_blamed):
    """A sampler cannot run during a garbage collection, and then sees whichever line began it."""
    program = consumer((DECODE, 100))
    program.spend(100, GET)
    program.other_threads = [ThreadSample(9, stack(*THREAD, "data.py:produce:5"), False, 100)]
    for _ in range(samples):
        program.now += 2000 * MS // samples
        program.spend(7, GET)
    program.steps(1, 5, MODEL)
    report = checked(program.write_capture(tmp_path, loop(*CONSUMER), 50))
    pause = report.findings[1]
    assert pause.share > 0.1 and (pause.place.function == "produce") is is_blamed


def test_a_wait_that_the_profiled_steps_lack_is_the_answer(tmp_path):
    report = checked(consumer((DECODE, 100), (HEARTBEAT, 0)).write_capture(tmp_path, loop(*CONSUMER), 50))
    [found] = [each for each in report.findings if each.share]
    assert (found.place.function, found.place.line) == ("decode", 7)
    assert found.share == pytest.approx(15 / 50, abs=0.03)
    assert report.verdict.label == "host_code_bound" and not report.warnings
    assert {row.scenario: row.saving_ns for row in report.what_if}["gpu_2x"] == 0


def test_a_thread_that_only_sleeps_is_not_what_is_waited_for(tmp_path):
    report = checked(consumer((HEARTBEAT, 0)).write_capture(tmp_path, loop(*CONSUMER), 50))
    assert "heartbeat" not in json.dumps(report.to_dict()["findings"])


def test_a_gain_stops_where_the_producer_becomes_the_limit(tmp_path):
    program = runs.Program()
    for number in range(200):
        program.other_threads = [ThreadSample(9, DECODE if number % 5 else FULL, False, 80)]
        program.spend(30, WRITE)
        program.steps(1, 5, MODEL)
    first = checked(program.write_capture(tmp_path, loop(*CONSUMER), 35)).findings[0]
    assert first.place.function == "write" and first.share == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    ("cpu", "free_cores", "fixes"),
    [
        (100, 0, ["cheaper_code"]),
        (100, 3, ["use_process", "cheaper_code"]),
        (30, 3, ["more_workers", "read_less"]),
    ],
)
def test_the_fix_depends_on_whether_the_code_computes_and_cores_are_free(tmp_path, cpu, free_cores, fixes):
    program = read_machine(consumer((DECODE, cpu)), free_cores)
    first = checked(program.write_capture(tmp_path, loop(*CONSUMER), 50)).findings[0]
    assert [fix.id for fix in first.fixes] == fixes


@pytest.mark.parametrize("throttled", [0, 2])
def test_a_containers_limit_is_named_only_if_it_is_hit(tmp_path, throttled):
    folder = read_machine(consumer(waits=0), throttled=throttled).write_capture(tmp_path, loop(*CONSUMER), 35)
    shares = {each.id: each.share for each in checked(folder, machine={"cpu_quota": 2.0}).findings}
    assert shares.get("cpu_limit") == (pytest.approx(0.5, abs=0.01) if throttled else None)


def test_steps_that_grow_give_the_mean_step_and_the_function(tmp_path):
    program = runs.Program()
    for number in range(300):
        program.spend(number / 5, WRITE)
        program.steps(1, 5, MODEL)
    read_machine(program, memory=lambda step: 10**9 + step * 10**6)
    early = loop(call("train.py(2): write", 4 * MS), model(), Simulator.item)
    report = checked(program.write_capture(tmp_path, early, 9))
    assert (ids(report)[0], report.findings[0].place.function) == ("growing_steps", "write")
    assert report.findings[0].share == pytest.approx(30 / 35, abs=0.03)
    assert report.unprofiled.step_ns == pytest.approx(35 * MS, rel=0.05)
    assert "by about 1 MB a step" in next(
        each.summary for each in report.findings if each.id == "growing_memory"
    )


@pytest.mark.parametrize(
    ("values", "grows"),
    [
        ([1, 2, 3, 4], True),
        ([1, 4, 9, 16], True),
        ([1, 9, 9, 10], False),
        ([4, 3, 2], False),
        ([1, None, 3], False),
    ],
)
def test_one_jump_is_no_growth(values, grows):
    assert (if_growing(values) is not None) == grows


@pytest.fixture
def with_validation(tmp_path):
    """Half of the loop is a validation, whose every call launches small ops and waits for them."""
    program, validate = runs.Program(), stack(MAIN, f"{runs.LOOP}:14", "train.py:validate:20")
    for _ in range(3):
        program.steps(200, 5)
        program.spend(1000, validate)
    phase = loop(call("train.py(19): validate", 6 * MS), model(200 * US), Simulator.item)
    (folder := tmp_path / "capture").mkdir()
    program.run.phases.append((phase.save(folder / "phase-1-0.json").name, validate, 8 * MS))
    return program.write_capture(folder, loop(model()), 5)


def test_a_phase_is_weighed_by_the_runs_clock(tmp_path, with_validation):
    report = checked(with_validation)
    first = report.findings[0]
    assert first.title.endswith(", in validation") and first.place.function == "validate"
    assert first.share == pytest.approx(0.5 * 6 / 8, abs=0.04) and report.verdict.label == "host_code_bound"
    assert {row.state for row in report.breakdown} == {"busy", "idle"} and not report.warnings
    with Trace(with_validation) as trace:
        trace.save(tmp_path / "saved.db")
    for copy in (tmp_path / "saved.db", shutil.make_archive(tmp_path / "packed", "zip", with_validation)):
        assert analyze(copy).findings == report.findings
    with contextlib.closing(Inputs([str(with_validation)])) as batch:
        assert [trace.name for trace in batch.traces] == ["trace.json"]


@pytest.mark.parametrize("content", [None, b"", b"{"])
def test_a_phase_whose_trace_is_lost_stays_a_pause(with_validation, content):
    file = with_validation / "phase-1-0.json"
    file.unlink() if content is None else file.write_bytes(content)
    report = checked(with_validation)
    assert ids(report)[0] == "validation" and [each.code for each in report.warnings] == ["samples_missing"]


def test_helpers_outside_the_folder_are_refused_and_lost_ones_are_a_warning(with_validation):
    file = with_validation / "capture.json"
    described = json.loads(file.read_text())
    file.write_text(json.dumps(described | {"helpers": "gone.gz"}))
    assert "other processes" in analyze(with_validation).warnings[0].message
    file.write_text(json.dumps(described | {"helpers": os.path.join("..", "other.gz")}))
    with pytest.raises(Exception, match="outside the folder"):
        analyze(with_validation)


def test_a_larger_batch_is_told_how_much_memory_is_free():
    fixes = [each.fix for each in analyze(parts.shared("field/graph_net")).findings if each.id == "dispatch"]
    assert "Of the GPU's 85.5 GB of memory, 84.6 GB are free." in fixes[0]


def steps_of(folder, ms, samples):
    program = runs.Program()
    program.steps(100, ms)
    checked(program.write_capture(folder, loop(model(ms * MS // 10)), ms), step_samples=[samples])
    return folder


def test_batches_of_different_sizes_are_compared_by_the_sample(tmp_path):
    small, large = steps_of(tmp_path / "small", 5, 8), steps_of(tmp_path / "large", 20, 128)
    assert analyze(large).throughput.samples_per_second == pytest.approx(6400, rel=0.01)
    result = compare(small, large)
    assert (result.per_sample.a_ns, result.per_sample.b_ns) == (625 * US, 156_250)
    assert result.headline.startswith("B is 4.0 times faster (75% less time): a sample takes")
    assert gate.check(result, 0)[0] and not gate.check(compare(large, small), 100)[0]
    assert compare(small, small).per_sample is None


def with_shapes(file, op, rows):
    document = json.loads(loop(model()).save(file).read_text())
    for event in document["traceEvents"]:
        if event.get("name") == "aten::mm":
            event["name"] = op
            event["args"] |= {"Input Dims": [[rows, 32], [32, 32]], "Input type": ["float", "float"]}
    file.write_text(json.dumps(document))
    return file


def test_the_size_comes_from_the_models_input_or_else_other_shapes_fail_the_gate(tmp_path):
    a, b = (with_shapes(tmp_path / f"linear{rows}.json", "aten::linear", rows) for rows in (8, 64))
    assert (compare(a, b).per_sample.a_samples, compare(a, b).per_sample.b_samples) == (8, 64)
    a, b = (with_shapes(tmp_path / f"mm{rows}.json", "aten::mm", rows) for rows in (8, 64))
    passes, why = gate.check(compare(a, b), 100)
    assert not passes and "different shapes" in why and gate.check(compare(a, a), 0)[0]
