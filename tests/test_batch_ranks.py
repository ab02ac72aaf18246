"""Which traces are one job, and which rank the others wait for."""

import json
from pathlib import Path

import pytest

from tests import parts
from tests.browser import browser, visit  # noqa: F401
from tests.simulator import MS, Simulator
from tests.test_batch import rows
from whyidle.analyze.jobs.ranks import find_jobs
from whyidle.analyze.jobs.summary import Peer, Row, Summary

pytestmark = pytest.mark.slow


def rank(number, waits=(1, 1, 1), size=2, start=0, calls=1, **row):
    """A rank with steps of 100 ms, of which it spends `waits` ms in collectives."""
    peer = Peer(start, start + 300 * MS, False, calls * len(waits), [ms * MS for ms in waits])
    return Summary(
        Row("", "ok", steps=len(waits), step_ns=100 * MS, rank=number, world_size=size, **row), {}, peer
    )


@pytest.mark.parametrize(
    ("files", "groups"),
    [
        ({"j/0": rank(0), "j/1": rank(1)}, [["j/0", "j/1"]]),
        ({"j/0/t": rank(0), "j/1/t": rank(1)}, [["j/0/t", "j/1/t"]]),
        ({"j/0": rank(0), "j/1": rank(1), "k/0": rank(0), "k/1": rank(1)}, [["j/0", "j/1"], ["k/0", "k/1"]]),
        (
            {"a": rank(0), "b": rank(1), "c": rank(0, start=10**10), "d": rank(1, start=10**10)},
            [["a", "b"], ["c", "d"]],
        ),
        ({"a": rank(0), "b": rank(1, start=10**10)}, []),
        ({"a": rank(0), "b": rank(1, size=4)}, []),
        ({"a": rank(0), "copy": rank(0), "b": rank(1)}, []),
        ({"j/t": rank(0), "k/t": rank(1, calls=3)}, []),
    ],
)
def test_ranks_are_grouped_only_on_evidence(files, groups):
    jobs = find_jobs({Path(name): summary for name, summary in files.items()})
    assert [[each.file.as_posix() for each in job.ranks] for job in jobs] == groups


@pytest.mark.parametrize(
    ("ranks", "says"),
    [
        ([rank(0, (30, 31, 29)), rank(1, (2, 2, 2))], "wait for rank 1:"),
        ([rank(0, (2, 2, 2), size=8), rank(5, (30, 31, 29), size=8)], "Only 2 of the job's 8 ranks"),
        ([rank(0, (30, 31, 29)), rank(1, (28, 29, 27))], "are balanced"),
        ([rank(0, (2, 90, 2)), rank(1, (2, 2, 2))], "are balanced"),
        ([rank(0, (30,) * 3, size=3), rank(1, size=3), rank(2, size=3)], "wait for ranks 1 and 2:"),
        ([rank(n, (ms,) * 3, size=4) for n, ms in enumerate((22, 22, 2, 2))], "wait for ranks 2 and 3:"),
        ([rank(n, (2 + 3 * n,) * 3, size=4) for n in range(4)], "none stands out"),
        ([rank(0, (30, 30, 30, 1, 1)), rank(1, (1, 1, 1, 30, 30))], "from step to step"),
        ([rank(0, (30, 30, 30), calls=2), rank(1)], "the same collectives"),
        ([rank(0, (0,), calls=0), rank(1, (0,), calls=0)], "no collectives"),
        ([rank(0, (30, 30, 30)), rank(1, warnings="truncated")], "lost events"),
    ],
)
def test_a_rank_is_named_only_when_it_is_clear(ranks, says):
    [job] = find_jobs({Path(str(number)): summary for number, summary in enumerate(ranks)})
    assert says in job.headline
    assert any(summary.row.waited_for for summary in ranks) == job.headline.startswith("The others wait")


@pytest.mark.thorough
def test_a_capture_whose_rank_loads_slowly(tmp_path, visit):  # noqa: F811
    for number in range(3):
        sim = Simulator(seed=number, jitter=0.03)
        for _ in range(4):
            with sim.step():
                with sim.loader():
                    sim.work((21 if number == 1 else 1) * MS)
                sim.op("aten::mm", 10 * MS)
                sim.wait_event(sim.all_reduce((2 if number == 1 else 22) * MS))
                sim.item()
        sim.save(tmp_path / f"{number}.json")
    traces = [{"file": f"{number}.json", "rank": number} for number in range(3)]
    (tmp_path / "capture.json").write_text(json.dumps({"version": 1, "engine": "torch", "traces": traces}))
    done = parts.whyidle("batch", tmp_path, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "wait for rank 1" in " ".join(done.stdout.split())
    found = [(row["job"], row["rank"], row["waited_for"]) for row in rows(tmp_path / "out").values()]
    assert found == [("1", "0", "False"), ("1", "1", "True"), ("1", "2", "False")]
    page = visit(tmp_path / "out/index.html")
    assert "data loading" in page.inner_text(".job p")
    assert "1.json" in page.inner_text(".job tr:has(.late)")
