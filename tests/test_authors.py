"""Whose code a Python frame is, in a trace that does not say where its files were imported from."""

import json

import pytest

from tests.chrome import call, event, kernel, write
from tests.parts import shared
from whyidle.analyze import Trace
from whyidle.analyze.events import authors
from whyidle.analyze.events.frames import parse

LOOKALIKES = r"""
try_whyidle.py my_whyidle/data.py whyidle/train.py /home/me/whyidle/capture/camera.py datasets/coco.py
logging.py types.py queue.py select.py code/data.py test/data.py email/spam.py ray/tracer.py wandb.py
flash_cards/deck.py lightning_module.py lightning/strike.py mytorch/nn.py transformers/crop.py gym/env.py
triton/client.py torchinductor_notes.py tensorboard_tools/log.py typing_extensions_of_mine.py
C:\project\Lib\images.py /project/lib/python/images.py
"""


def authors_of(*frames, **modules):
    """Each frame is `path: function`."""
    parsed = [parse(frame.replace(": ", "(1): ")) for frame in frames]
    return authors.find(parsed, {root: whose == "own" for whose, roots in modules.items() for root in roots})


def steps_with(name):
    """Eight steps of 10 ms, of which this call takes 9."""
    events = []
    for step in range(8):
        at = 10_000 * step
        events += [
            event("user_annotation", f"ProfilerStep#{step}", at, 10_000),
            event("python_function", name, at, 9000),
        ]
        events += [event("cpu_op", "aten::mm", at + 9100, 50), call(at + 9110, 5, step + 1)]
        events += [kernel(at + 9120, 500, step + 1)]
    return events


def test_a_users_files_that_are_named_like_others(tmp_path):
    events = [
        event("python_function", f"{path}(5): augment", at, 1) for at, path in enumerate(LOOKALIKES.split())
    ]
    with Trace(write(tmp_path, events)) as trace:
        spans = trace.table("spans")
        assert len(spans) == len(events)
        assert list(spans[spans.role != "user"].name) == []


@pytest.mark.parametrize(
    ("frames", "author"),
    [
        (["datasets/arrow_dataset.py: __getitem__", "datasets/utils/py_utils.py: map_nested"], "library"),
        (["ray/_private/worker.py: get"], "library"),
        (["lightning/pytorch/trainer/trainer.py: fit"], "library"),
        (["gym/core.py: step"], "foreign"),
        (["queue.py: get", "queue.py: _qsize", "queue.py: _from_a_later_python"], "library"),
        (["queue.py: get", "queue.py: refill"], "user"),
        (["logging/__init__.py: info"], "foreign"),
        (["logging.py: info"], "user"),
        (["re.py: match", "re/__init__.py: match", "pathlib/_local.py: __truediv__"], "library"),
        (["code.py: <module>"], "user"),
        (["code.py: <module>", "<frozen importlib._bootstrap>: _find_and_load"], "library"),
        (["<whyidle>/whyidle/capture/in_process/agent.py: boundary", "whyidle/capture/x.py: step"], "ours"),
        (["/run/.work/tmpa1b2c3d4/whyidle/capture/take.py: save"], "ours"),
        (["/tmp/torchinductor_me/ab/cab.py: call", f"/cache/ab/c{'a' * 51}.py: call"], "framework"),
    ],
)
def test_the_files_and_functions_show_the_real_library(frames, author):
    assert set(authors_of(*frames)) == {author}


def test_a_users_file_among_the_bare_names_of_jax():
    frames = ["pjit.py: cache_miss", "core.py: bind", "util.py: augment", "config.py: load"]
    assert authors_of(*frames) == ["framework", "framework", "user", "user"]


def test_a_capture_overrules_the_names_except_a_frameworks():
    frames = ["datasets/table.py: read", "numpy/mine.py: f", "rare/core.py: f", "torch/nn/init.py: ones_"]
    assert authors_of(*frames) == ["library", "foreign", "user", "framework"]
    known = {"own": ["datasets/", "numpy/", "torch/"], "installed": ["rare/"]}
    assert authors_of(*frames, **known) == ["user", "user", "library", "framework"]


def test_a_db_file_keeps_what_the_capture_knew(tmp_path):
    file = write(tmp_path, steps_with("datasets/table.py(5): augment"))
    described = {"version": 2, "traces": [{"file": file.name, "modules": {"own": ["datasets/"]}}]}
    (tmp_path / "capture.json").write_text(json.dumps(described))
    with Trace(tmp_path) as trace:
        trace.save(tmp_path / "kept.duckdb")
    with Trace(tmp_path / "kept.duckdb") as trace:
        assert trace.report.findings[0].place.function == "augment"


def test_only_ranges_that_differ_by_their_numbers_are_folded(tmp_path):
    kept = [
        "env.py(5): simulate",
        "env.py(9): simulate",
        "nn.Module: Conv2d_0",
        "nn.Module: Conv2d_1",
        "fp16",
    ]
    names = [*kept, *(f"request {number}" for number in range(5100))]
    with Trace(
        write(tmp_path, [event("user_annotation", n, 2 * at, 1) for at, n in enumerate(names)])
    ) as trace:
        assert set(trace.table("spans").name) == {*kept, "request N"}


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("script_with_our_name", "augment"),
        ("folder_named_like_a_library", "augment"),
        ("many_range_names", "simulate"),
        ("thread_creation", None),
    ],
)
def test_reported_traces(name, function):
    with Trace(shared("reported") / f"{name}.json.gz") as trace:
        first = trace.report.findings[0]
        assert (trace.report.verdict.label, first.place.function) == ("host_code_bound", function)
        assert "reading or writing" not in first.summary
