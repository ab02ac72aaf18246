"""A fix suits the framework, the trainer and the direction of a copy, and its code exists."""

import ast
import inspect
import json
import re
import subprocess
import sys

import pytest

from tests import parts, snippets
from tests.parts import ROOT
from tests.simulator import MS, US, Simulator
from tests.simulator.programs import MB
from tests.test_findings import diagnose, finding, load, loop, model  # noqa: F401
from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.diagnosis.findings import per_op
from whyidle.analyze.diagnosis.software import ON_TORCH

pytestmark = pytest.mark.slow

# ruff: noqa: F811

KEYS = sorted(fixes.catalogue())
WORDS = {
    "optimizer": "Adam",
    "who": "rank 1",
    "code": "decode()",
    "cores": "2",
    "variable": "CUDA_LAUNCH_BLOCKING",
    "leave_it_out": "Remove it",
}
AUDIENCES = [(name, "torch") for name in ON_TORCH] + [("torch",), ("jax",), ("tensorflow",), ()]
SMALL_OPS = model(12 * US, layers=100, host=25 * US)


def under(frame, part):
    def wrapped(sim):
        with sim.frame(frame):
            part(sim)

    return wrapped


def update(sim):
    with sim.optimizer():
        sim.op("aten::_fused_adam_", 5 * US)


def look_up(key, *audiences):
    return fixes.look_up([key], [*audiences, "any"], WORDS)


# The other fixes are for faults that only torch has.
@pytest.mark.parametrize(
    "key",
    [key for key in KEYS if any(type(fixes.catalogue()[key].get(name)) is dict for name in fixes.TEXTS)],
)
def test_only_torch_users_get_torchs_advice(key):
    of_loaders = ("start_workers", "persistent_workers", "deeper_prefetch")
    if key not in (*of_loaders, "no_anomaly_detection", "fused_optimizer"):
        for audience in ("jax", "tensorflow", "any"):
            text = fixes.in_words(look_up(key, audience))
            assert not re.search(r"torch[.(]|pin_memory|non_blocking|PYTORCH", text), audience


def test_the_rules_use_every_fix_and_a_fix_that_changes_results_says_so():
    files = [*ROOT.glob("analyze/diagnosis/findings/*.py"), ROOT / "analyze/diagnosis/findings/idioms.toml"]
    rules = "".join(file.read_text(encoding="utf-8") for file in files)
    assert [key for key in KEYS if f'"{key}"' not in rules and "setting" not in fixes.catalogue()[key]] == []
    for key in KEYS:
        assert set(fixes.catalogue()[key]) <= {
            *fixes.TEXTS,
            *fixes.Recipe._fields,
            "changes_results",
            "words",
            "needs",
            "same_edit",
        }
        for audiences in AUDIENCES:
            for fix in look_up(key, *audiences):
                assert fix.requires or not fix.changes_results or audiences[0] == "generate", key


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        ("train.py(3): step", "as one CUDA graph"),
        ("transformers/trainer.py(3): train", "forward and backward pass as CUDA graphs"),
        ("transformers/generation/utils.py(3): generate", 'cache_implementation="static"'),
        ("vllm/v1/worker/gpu_model_runner.py(3): execute_model", "enforce_eager"),
    ],
)
def test_small_ops_by_trainer(diagnose, frame, words):
    trains = [update] * ("train" in frame)
    assert words in finding(diagnose(loop(under(frame, SMALL_OPS), *trains)), "dispatch").fix


@pytest.mark.parametrize(
    ("step", "fix"),
    [
        ([SMALL_OPS], "replay_model"),
        ([SMALL_OPS, update, Simulator.item], "step_graph"),
        ([SMALL_OPS, Simulator.item, SMALL_OPS, update], "replay_model"),
        ([under("torch/amp/grad_scaler.py(3): step", update), SMALL_OPS], "replay_model"),
    ],
    ids=["inference", "a read after the step", "a read within it", "a scaler"],
)
def test_what_the_step_does_decides_how_much_of_it_is_a_graph(diagnose, step, fix):
    assert [each.id for each in finding(diagnose(loop(*step)), "dispatch").fixes] == [fix]


def test_a_compiled_model_is_not_told_to_compile(diagnose):
    def compiled(sim):
        with sim.scope("op", "Torch-Compiled Region: 0/0"):
            SMALL_OPS(sim)

    fix = finding(diagnose(loop(compiled)), "dispatch").fix
    assert "reduce-overhead" in fix and "compiled, but" in fix


def test_the_trainers_own_setting_for_workers(diagnose):
    report = diagnose(loop(under("transformers/trainer.py(3): train", load(15 * MS)), model()))
    assert "dataloader_num_workers" in report.findings[0].fix


def test_a_copy_from_the_gpu_is_never_made_asynchronous_without_a_warning(diagnose):
    fix = finding(diagnose(loop(model(), lambda sim: sim.to_host(60 * MB))), "transfer").fix
    assert "non_blocking" in fix and "wrong until the copy has ended" in fix


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("AdamW", "fused"),
        ("RMSprop", "foreach"),
        ("Muon", None),
        ("Adafactor", "foreach"),
        ("LBFGS", None),
        ("SparseAdam", None),
    ],
)
def test_an_optimizer_is_offered_only_a_form_that_it_has(diagnose, name, form):
    def update(sim):
        with sim.optimizer(name):
            for _ in range(200):
                sim.op("aten::mul_", 3 * US, host=12 * US)

    fix = finding(diagnose(loop(model(100 * US), update, steps=4)), "per_parameter_optimizer").fix
    assert re.findall(r"(fused|foreach)=True", fix)[:1] == ([form] if form else [])


def test_the_names_in_the_advice_exist():
    torch, transformers, jax = map(pytest.importorskip, ("torch", "transformers", "jax"))
    for names, argument in ((per_op.FUSED, "fused"), (per_op.FOREACH, "foreach")):
        assert all(argument in inspect.signature(getattr(torch.optim, name)).parameters for name in names)
    texts = [fixes.in_words(look_up(key, *audiences)) for key in KEYS for audiences in AUDIENCES]
    code = " ".join(re.findall("`([^`]+)`", " ".join(texts)))
    modules = {"torch": torch, "jax": jax}
    import torch._dynamo

    dotted = set(re.findall(r"\b(?:torch|jax)(?:\.\w+)+", code))
    assert len(dotted) > 15
    for name in dotted:
        root, *attributes = name.split(".")
        found = modules[root]
        for attribute in attributes:
            found = getattr(found, attribute)
    settings = re.findall(r"TrainingArguments\([^)]*\)", code)
    given = {keyword.arg for text in settings for keyword in ast.parse(text, mode="eval").body.keywords}
    assert len(given) > 5 and given <= set(inspect.signature(transformers.TrainingArguments).parameters)


def all_snippets():
    """By `key.audience`, or by the key alone if the code is for any program."""
    found = {"fixed_shape.mean": re.findall("`([^`]+)`", look_up("fixed_shape")[0].requires)[-1]}
    for key, entry in fixes.catalogue().items():
        code = entry.get("code", {})
        for audience in code if isinstance(code, dict) else ["any"]:
            found[f"{key}.{audience}".removesuffix(".any")] = look_up(key, audience)[0].code
    return found


def test_every_snippet_is_run_unless_it_needs_a_gpu_or_is_no_python():
    run = {name for _, cases in snippets.CASES.values() for name in cases}
    need_a_gpu = {"no_polling", "copy_ahead.tensorflow", "tf32.hf_trainer", "time_correctly.torch"}
    variables_and_c = {"use_cpu.jax", "reuse_memory.torch", "free_gpu", "tf32", "autocast", "time_correctly"}
    before_the_first_op = {"threads.tensorflow"}  # tests/capture/test_try.py runs this one
    assert all_snippets().keys() - run == need_a_gpu | variables_and_c | before_the_first_op


@pytest.mark.parametrize("framework", snippets.CASES)
@pytest.mark.thorough
def test_a_snippet_gives_the_values_of_the_code_that_it_replaces(framework, tmp_path):
    python = parts.python_with("tensorflow") if framework == "tensorflow" else sys.executable
    command, given = [python, snippets.__file__, framework], json.dumps(all_snippets())
    done = subprocess.run(command, input=given, capture_output=True, text=True, cwd=tmp_path, timeout=1500)
    assert done.returncode == 0, done.stderr[-2000:]
    assert json.loads(done.stdout.splitlines()[-1]) == {}
