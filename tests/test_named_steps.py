"""`--step` takes a name, the start of one, or a pattern."""

import pytest

from tests import parts
from tests.chrome import event, loop, write
from whyidle.analyze import TraceError, analyze

pytestmark = pytest.mark.slow
VLLM = [f"execute_context_{i % 2}({i})_generation_32(32)" for i in range(3)]


def window(tmp_path, names, step, category="user_annotation"):
    ranges = [event(category, name, 100 * i, 100) for i, name in enumerate(names)]
    return analyze(write(tmp_path, loop(2 * len(names)) + ranges), step=step).window


@pytest.mark.parametrize("step", ["execute_context", "exec*_generation_*", r"^execute_context_\d+\("])
def test_names_with_parameters(tmp_path, step):
    found = window(tmp_path, [*VLLM, "sample"], step)
    assert (found.steps, found.step_ns, found.source) == (3, 100_000, "range")
    assert f'"{step}"' in found.description and VLLM[1] in found.description


@pytest.mark.parametrize(
    ("names", "step", "steps"),
    [
        (["run", "run", "run(1)"], "run", 2),
        (["a*", "ab", "ac"], "a*", 1),
        (["x[0]", "x[0]", "x0"], "x[0]", 2),
        (["f(+1)", "f(+2)", "f1"], "f(+", 2),
        (VLLM, VLLM[1], 1),
        (["step[DECODE bs=1]", "step[EXTEND bs=2]", "step_optimizer"], "step", 2),
        (["run_prefill", "run_decode", "other"], "run_", 2),
        (["run_prefill", "run_decode", "other"], "run*", 2),
    ],
)
def test_the_most_literal_reading_wins(tmp_path, names, step, steps):
    assert window(tmp_path, names, step).steps == steps


def test_a_function_by_the_start_of_its_name(tmp_path):
    assert window(tmp_path, ["a.py(3): train_one_batch"] * 3, "train_one", "python_function").steps == 3


def test_a_prefix_of_different_names_is_refused(tmp_path):
    with pytest.raises(TraceError, match=r"'train_backward' and 'train_forward'.*'train\*'"):
        window(tmp_path, ["train_forward(1)", "train_backward(1)"], "train")


@pytest.mark.parametrize("step", ["context", "executed*", "(+", ""])
def test_with_no_match_each_kind_of_range_is_shown_once(tmp_path, step):
    with pytest.raises(TraceError, match="no range or function is named") as refusal:
        window(tmp_path, [*VLLM, "sample"], step)
    assert f"Its ranges: '{VLLM[0]}', 'sample'." in str(refusal.value)


@pytest.mark.parametrize("name", ["vllm_eager_b200.json.gz", "vllm_graph_mi300.json.gz"])
def test_vllm(name):
    assert analyze(parts.shared("corpus") / "torch" / name, step="execute").window.steps == 1
