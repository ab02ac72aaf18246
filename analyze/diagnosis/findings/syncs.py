"""The host stops for the device. A sync is named by what the user wrote, which seldom says that it waits."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, rate
from whyidle.analyze.events import intervals
from whyidle.analyze.host.stacks import Stack
from whyidle.analyze.results.wording import brief
from whyidle.analyze.storage.arrays import Array


@dataclass(frozen=True, eq=False)
class Form:
    pattern: str  # on the calls between the user's function and the sync, joined by " > "
    wrote: str
    fixes: list[str]


UPLOAD = Form(
    "",
    "a copy to the GPU, as in `torch.tensor(x, device=...)` or `.to(device)`",
    ["constants_once", "pin_memory"],
)
# The first that fits is taken, so a form comes before those that it calls.
FORMS = (
    Form(r"grad_scaler\.py", "GradScaler's test for overflow", ["test_in_optimizer"]),
    Form(
        r"transformers/trainer\.py\S* \w+ > aten::is_nonzero",
        "the Trainer's test of each loss for NaN",
        ["no_nan_filter"],
    ),
    Form(
        r"transformers/generation/\S* \w+ > aten::",
        "generate()'s test for the end of the text",
        ["static_cache"],
    ),
    Form(r"__repr__|__format__|_tensor_str", "printing or formatting a tensor", ["print_seldom"]),
    Form(
        r"aten::(index|index_put_|masked_select) .*aten::nonzero",
        "indexing with a mask, as in `x[mask]`",
        ["fixed_shape"],
    ),
    Form(
        r"aten::(nonzero|_?unique|bincount|repeat_interleave)",
        "`nonzero`, `unique` or another op whose result's size depends on the data",
        ["fixed_shape"],
    ),
    Form(r"aten::is_nonzero", "`if tensor:`", ["flag_on_gpu", "choose_on_gpu"]),
    Form(r"(Event|Stream)Query", "a loop on `event.query()` or `stream.query()`", ["no_polling"]),
    Form(r"aten::item|_local_scalar_dense", "`.item()` or `float(tensor)`", ["sum_on_gpu"]),
    Form(
        r"aten::copy_", "a copy from the GPU, as in `.cpu()`, `.numpy()` or `.tolist()`", ["collect_on_gpu"]
    ),
    Form(r"cuda/__init__\.py\S* synchronize", "`torch.cuda.synchronize()`", ["no_synchronize"]),
)


def syncs(evidence: Evidence) -> Candidate | None:
    if not evidence.has_device or not evidence.worthwhile(evidence.gain("sync")):
        return None
    rows = evidence.db.columns("diagnosis/findings/syncs.syncs")
    time = evidence.by_stack(rows["stack_id"], rows["ns"]) if len(rows["ns"]) else evidence.idle_in("sync")
    form = usual_form(evidence, rows["stack_id"], rows["ns"])
    top = time.top(lambda label: label.kind in ("op", "api"), outermost=True)
    within = form.wrote if form else brief(top[0][0]) if top else "blocking calls"
    times = f" {rate(evidence, rows['calls'].sum(), 'time')}" if len(rows["ns"]) else ""
    return Candidate(
        "sync",
        "Waiting for the GPU's results",
        f"The CPU stops to wait for the GPU{times}, mostly for {within}. Each time, the GPU's queue runs "
        "empty, and it sits idle while the CPU prepares the next work.",
        form.fixes if form else ["static_cache" if "generate" in evidence.audiences else "read_seldom"],
        time,
        "sync",
        "If the CPU never waited, and needed none of those values to go on.",
    )


def usual_form(evidence: Evidence, stack_ids: Array, weights: Array) -> Form | None:
    """The form that most of these syncs have, by weight."""
    if "torch" not in evidence.audiences:
        return None
    uploading = set(evidence.db.columns("diagnosis/findings/syncs.uploading_stacks")["stack_id"].tolist())
    by_stack = intervals.totals(stack_ids, weights.astype(np.int64), len(evidence.stacks.all))
    forms: Counter[Form | None] = Counter()
    for number in np.flatnonzero(by_stack).tolist():
        forms[_form(evidence.stacks.all[number], uploading)] += by_stack[number]
    return forms.most_common(1)[0][0] if forms else None


def _form(stack: Stack, uploading: set[int]) -> Form | None:
    if stack.parent and stack.parent.id in uploading:
        return UPLOAD
    calls = itertools.takewhile(lambda call: call.label.role != "user", stack.path())
    path = " > ".join(call.label.name.replace("\\", "/") for call in reversed(list(calls)))
    return next((form for form in FORMS if re.search(form.pattern, path)), None)
