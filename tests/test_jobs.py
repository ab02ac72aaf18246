"""A folder of ranks gets one answer."""

import json
import sys

import pytest

from tests import parts
from tests.capture.runs import free_port, report, run, script
from tests.simulator import MS, Simulator
from whyidle.analyze import TraceError, analyze

pytestmark = pytest.mark.slow


def job(folder, late=(), ranks=range(4), world_size=4, name="rank{}.json"):
    """The late ranks spend 20 ms more in a function, which the others spend in their collective."""
    for number in ranks:
        sim = Simulator(seed=number, jitter=0.02)
        sim.rank = (number, world_size)
        for _ in range(4):
            with sim.step(), sim.frame("train.py(30): train_step"):
                with sim.frame("train.py(7): tokenize"):
                    sim.work((21 if number in late else 1) * MS)
                sim.op("aten::mm", 10 * MS)
                sim.wait_event(sim.all_reduce((22 if late and number not in late else 2) * MS))
                sim.item()
        sim.save(folder / name.format(number))
    return folder


@pytest.mark.parametrize("late", [[2, 3], [0]])
def test_the_late_ranks_their_function_and_the_cost(tmp_path, late):
    found = analyze(job(tmp_path, late))
    first = found.findings[0]
    assert (found.job.late_ranks, first.id, first.place.function) == (late, "late_rank", "tokenize")
    assert first.share == pytest.approx(20 / 33, abs=0.03)
    assert found.verdict.headline.startswith(f"The others wait for rank{'s 2 and 3' if late[1:] else ' 0'}")
    assert found.verdict.label == ("host_code_bound" if late == [0] else "communication_bound")
    assert [each.place.function for each in found.findings].count("tokenize") == 1


def test_a_wait_in_collectives_that_run_side_by_side_counts_once(tmp_path):
    for rank, wait_us in enumerate((22_000, 2000)):
        events = []
        for step in range(4):
            spans = [(f"ProfilerStep#{step}", 1, 0, 30_000)]
            spans += [("gloo:all_reduce", bucket, 30_000 - wait_us, wait_us) for bucket in (2, 3)]
            events += [
                {
                    "ph": "X",
                    "cat": "user_annotation",
                    "name": name,
                    "pid": 1,
                    "tid": tid,
                    "ts": 10**6 + 30_000 * step + at,
                    "dur": us,
                }
                for name, tid, at, us in spans
            ]
        trace = {
            "schemaVersion": 1,
            "distributedInfo": {"rank": rank, "world_size": 2},
            "traceEvents": events,
        }
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    assert (
        "it spends 2 ms a step in collectives, against 22 ms for rank 0" in analyze(tmp_path).verdict.headline
    )


def test_a_balanced_job_is_told_so(tmp_path):
    found = analyze(job(tmp_path))
    assert found.job.late_ranks == [] and "balanced" in found.verdict.headline


def test_a_part_of_a_job_is_told_so(tmp_path):
    found = analyze(job(tmp_path, ranks=(9, 10), world_size=16))
    assert (found.rank, found.job.late_ranks) == (9, [])
    assert "2 of the job's 16 ranks" in found.verdict.headline


def test_a_capture_of_some_ranks_keeps_the_jobs_size_and_survives_a_lost_file(tmp_path):
    job(tmp_path, late=[3], ranks=(2, 3))
    traces = [{"file": f"rank{number}.json", "rank": number} for number in (2, 3)]
    (tmp_path / "capture.json").write_text(json.dumps({"version": 1, "engine": "torch", "traces": traces}))
    last = analyze(tmp_path / "rank3.json")
    assert (last.rank, last.world_size, analyze(tmp_path).job.late_ranks) == (3, 4, [3])
    (tmp_path / "rank3.json").unlink()
    found = analyze(tmp_path)
    assert (found.job, "several_traces" in [warning.code for warning in found.warnings]) == (None, True)


@pytest.mark.parametrize(("true_ms", "is_slowed"), [(33, False), (25, True)])
def test_the_headline_says_so_if_its_times_are_far_from_the_true_ones(tmp_path, true_ms, is_slowed):
    job(tmp_path, late=[1], ranks=(0, 1), world_size=2)
    traces = [{"file": f"rank{at}.json", "rank": at, "unprofiled_step_ns": [true_ms * MS]} for at in (0, 1)]
    (tmp_path / "capture.json").write_text(json.dumps({"version": 3, "engine": "torch", "traces": traces}))
    assert ("under the profiler" in analyze(tmp_path).verdict.headline) == is_slowed


def test_traces_that_are_not_one_job_are_refused(tmp_path):
    job(tmp_path, ranks=(0, 1))
    job(tmp_path, ranks=(0,), name="again{}.json")
    with pytest.raises(TraceError, match=r"not the ranks of one job.*whyidle batch"):
        analyze(tmp_path)


def test_the_page_and_the_summary_of_a_job(tmp_path):
    done = parts.whyidle("report", job(tmp_path, [1, 3]), "-o", tmp_path / "job.html")
    assert "ranks 1 and 3" in done.stdout and "tokenize" in done.stdout
    assert (tmp_path / "job.html").read_text(encoding="utf-8").count("<strong>train.py(7): tokenize") == 2


FOUR_RANKS = """
import time
import torch
import torch.distributed as dist

def rebuild_index():
    time.sleep(0.25 if dist.get_rank() in (1, 3) else 0)

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(60):
    rebuild_index()
    optimizer.zero_grad()
    model(torch.randn(8, 32)).sum().backward()
    optimizer.step()
dist.destroy_process_group()
"""


@pytest.mark.thorough
def test_a_real_job_of_four_ranks(tmp_path):
    pytest.importorskip("torch")
    launcher = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=4",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    )
    program = script(tmp_path, FOUR_RANKS)
    done = run(
        tmp_path / "capture", "--", sys.executable, *launcher, program, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert "ranks 1 and 3" in " ".join(done.stderr.split())
    found = report(tmp_path / "capture")
    assert (found["job"]["late_ranks"], found["findings"][0]["place"]["function"]) == (
        [1, 3],
        "rebuild_index",
    )


def test_ranks_that_are_read_on_several_cores_give_the_same_answer(tmp_path):
    job(tmp_path, late=[3], ranks=range(6), world_size=6)
    traces = [{"file": f"rank{number}.json", "rank": number} for number in range(6)]
    (tmp_path / "capture.json").write_text(json.dumps({"version": 1, "traces": traces}))
    (tmp_path / "rank4.json").write_text("damaged")
    done = parts.whyidle("report", tmp_path, "--json", "--jobs", 2, "--step", "train_step")
    answer = json.loads(done.stdout)
    assert answer == analyze(tmp_path, step="train_step").to_dict()
    assert answer["job"]["late_ranks"] == [3] and "A rank was left out: rank4.json: " in done.stderr
