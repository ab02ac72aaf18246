"""The host stops for the device. A sync is named by what the user wrote, which seldom says that it waits."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from whyidle.analyze.diagnosis import advice
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, rate
from whyidle.analyze.events import intervals
from whyidle.analyze.host.stacks import Stack
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Fix
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.wording import brief


@dataclass(frozen=True, eq=False)
class Form:
    pattern: str  # on the calls between the user's function and the sync, joined by " > "
    wrote: str
    fixes: list[Fix]


UPLOAD = Form(
    "",
    "a copy to the GPU, as in `torch.tensor(x, device=...)` or `.to(device)`",
    [
        Fix(
            "constants_once",
            "Make constants once, outside the loop, or on the GPU",
            'torch.full((1,), 0.5, device="cuda")',
        ),
        Fix("pin_memory", "Send other data from pinned memory", "x.to(device, non_blocking=True)"),
    ],
)
# The first that fits is taken, so a form comes before those that it calls.
FORMS = (
    Form(
        r"grad_scaler\.py",
        "GradScaler's test for overflow",
        [Fix("fused_optimizer", "Let Adam, AdamW or SGD make that test on the GPU", "fused=True")],
    ),
    Form(
        r"transformers/trainer\.py\S* \w+ > aten::is_nonzero",
        "the Trainer's test of each loss for NaN",
        [
            Fix(
                "no_nan_filter",
                "Turn it off",
                "TrainingArguments(..., logging_nan_inf_filter=False)",
                "A NaN then shows in the logged loss.",
            )
        ],
    ),
    Form(
        r"transformers/generation/\S* \w+ > aten::",
        "generate()'s test for the end of the text",
        advice.FEWER_LAUNCHES["generate"],
    ),
    Form(
        r"__repr__|__format__|_tensor_str",
        "printing or formatting a tensor",
        [Fix("read_seldom", "Print every 100 steps or so", "if step % 100 == 0:")],
    ),
    Form(
        r"aten::(index|index_put_|masked_select) .*aten::nonzero",
        "indexing with a mask, as in `x[mask]`",
        [
            Fix(
                "fixed_shape",
                "The result's size depends on the mask, so keep the shape fixed",
                "torch.where(mask, x, 0)",
                "A mean is then `(x * mask).sum() / mask.sum()`.",
            )
        ],
    ),
    Form(
        r"aten::(nonzero|_?unique|bincount|repeat_interleave)",
        "`nonzero`, `unique` or another op whose result's size depends on the data",
        [
            Fix("fixed_shape", "Keep shapes fixed with a mask", "torch.where(mask, x, 0)"),
            Fix("run_elsewhere", "Do it once, outside the loop"),
        ],
    ),
    Form(
        r"aten::is_nonzero",
        "`if tensor:`",
        [
            Fix(
                "read_seldom",
                "Keep the flag on the GPU, and test it every 100 steps or so",
                "bad |= x.isnan().any()",
            ),
            Fix("fixed_shape", "Choose with `torch.where`"),
        ],
    ),
    Form(
        r"(Event|Stream)Query",
        "a loop on `event.query()` or `stream.query()`",
        [
            Fix(
                "no_polling",
                "Take the loop out, and let the GPU do the waiting. Work on one stream stays in order, and "
                "another stream can wait for it",
                "stream.wait_event(event)",
                "If the CPU needs the result, queue the next work first.",
            )
        ],
    ),
    Form(
        r"aten::item|_local_scalar_dense",
        "`.item()` or `float(tensor)`",
        [
            Fix(
                "read_seldom",
                "Keep the value on the GPU, and read it every 100 steps or so",
                "total += loss.detach()",
            )
        ],
    ),
    Form(
        r"aten::copy_",
        "a copy from the GPU, as in `.cpu()`, `.numpy()` or `.tolist()`",
        [
            Fix(
                "read_seldom",
                "Collect results on the GPU (`results.append(x.detach())`), and copy them once",
                "torch.stack(results).cpu()",
            )
        ],
    ),
    Form(
        r"cuda/__init__\.py\S* synchronize",
        "`torch.cuda.synchronize()`",
        [
            Fix(
                "no_synchronize",
                "Take it out of the loop, as torch keeps its own ops in order. To time a step, use "
                "`torch.cuda.Event`",
            )
        ],
    ),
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
        list(form.fixes) if form else advice.choose(advice.FEWER_SYNCS, evidence.software),
        time,
        evidence.gain("sync"),
        "If the CPU never waited, and needed none of those values to go on.",
        Edit.without("sync"),
    )


def usual_form(evidence: Evidence, stack_ids: Array, weights: Array) -> Form | None:
    """The form that most of these syncs have, by weight."""
    if "torch" not in evidence.software.audiences:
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
