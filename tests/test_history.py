"""Many runs of one command: when it got slower, and SQL on all of them."""

import json
import math
import random
import shutil

import pytest

from tests import parts, runs
from tests.browser import browser, visit  # noqa: F401
from tests.simulator import MS
from tests.test_findings import load, loop, model
from whyidle.analyze.jobs.history import changes_in
from whyidle.batch import store

# ruff: noqa: F811


def nights(seed, noise, factor_at):
    """One night in fifteen is slow by itself, as when the machine is shared."""
    chance = random.Random(seed)
    factors = [factor_at(at) * math.exp(chance.gauss(0, noise)) for at in range(30)]
    return [round(1e7 * each * (1.5 if chance.random() < 1 / 15 else 1)) for each in factors]


@pytest.mark.parametrize("noise", [0, 0.01, 0.03, 0.08])
def test_steady_nights_are_hardly_ever_marked(noise):
    assert sum(bool(changes_in(nights(seed, noise, lambda _: 1))) for seed in range(200)) <= 3


def test_a_change_is_marked_on_its_night_and_so_is_its_end():
    marked = [changes_in(nights(seed, 0.015, lambda at: 1.2 if at >= 17 else 1)) for seed in range(200)]
    assert marked.count([17]) >= 175 and sum(not each for each in marked) <= 4
    assert changes_in([10] * 9 + [13] * 9 + [10] * 9) == [9, 18]
    assert changes_in([10] * 20 + [13] * 2) == changes_in([10] * 9 + [13] * 2 + [10] * 9) == []


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """Two jobs, for thirty nights. From the eighteenth, one of them loads its data more slowly."""
    folder, chance = tmp_path_factory.mktemp("nightly"), random.Random(0)
    for job in ("slower", "steady"):
        for day in range(1, 31):
            loading = (12 if job == "slower" and day >= 18 else 8) * chance.gauss(1, 0.02)
            sim = loop(load(round(loading * MS)), model(layers=3), lambda sim: sim.synchronize(), steps=4)
            program, step_ms = runs.Program(), loading + 1.55
            program.steps(40, step_ms)
            command = f"python {job}.py --out runs/2026-11-{day:02}"
            made = {
                "time": f"2026-11-{day:02}T02:00:00+01:00",
                "command": command,
                "git_commit": f"{day:02}" * 20,
            }
            program.write_capture(folder / f"{chance.random()}", sim, step_ms, made)
    done = parts.whyidle("batch", folder, "-o", folder / "out")
    assert done.returncode == 0 and done.stdout.count("Changed:") == 1, done.stdout + done.stderr
    return folder / "out"


def rows(folder, query):
    done = parts.whyidle("sql", folder, query, "--json")
    assert done.returncode == 0, done.stderr
    return [tuple(row.values()) for row in json.loads(done.stdout)]


@pytest.mark.slow
def test_the_one_mark_names_the_night_and_the_part_and_opens_the_comparison(output, visit):
    page = visit(output / "index.html")
    assert page.locator(".history svg").count() == 2
    [mark] = page.locator(".change").all_inner_texts()
    assert "On 2026-11-18, at commit 1818181818, the step grew" in mark and "Data loading grew most" in mark
    assert "No lasting change" in page.locator(".history").last.inner_text()
    comparison = visit(output / page.get_attribute(".change a", "href"))
    assert "data loading" in comparison.inner_text("h1")


@pytest.mark.slow
def test_sql_sees_all_runs(output):
    slow = """SELECT min(made_at), count(*) FROM runs JOIN breakdown b USING (path)
        WHERE part = 'input' AND b.step_ns > 10e6"""
    assert rows(output, slow) == [("2026-11-18 01:00:00", 13)]
    counts = ", ".join(
        f"(SELECT count(DISTINCT path) FROM {name}) AS {name}" for name in ("findings", "ops", "kernels")
    )
    assert rows(output, f"SELECT {counts}") == [(60, 60, 60)]
    assert parts.whyidle("sql", output, "FROM runs", "--parquet", output / "summary.parquet").returncode == 2


@pytest.mark.slow
def test_an_earlier_releases_folder_opens_and_a_users_file_in_it_stays(output, tmp_path):
    old = shutil.copytree(output, tmp_path / "old", ignore=shutil.ignore_patterns("tables"))
    assert rows(old, "SELECT count(*) FROM runs") == [(60,)]
    assert "run `whyidle batch` again" in parts.whyidle("sql", old, "FROM findings").stderr
    (old / "tables").mkdir()
    shutil.copy(parts.SAMPLES / "simulated_input_bound.json.gz", old / "tables/ops.gz")
    assert not store.owns(old / "tables/ops.gz")
    (old / "tables/ops.parquet").write_text("mine")
    done = parts.whyidle("batch", parts.SAMPLES / "nan_checks", "-o", old)
    assert done.returncode == 2 and (old / "tables/ops.parquet").read_text() == "mine"
