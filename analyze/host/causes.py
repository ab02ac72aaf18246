"""Which cause a stretch of a thread's time is. That depends on its call stack and on its length."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.events.spans import Spans
from whyidle.analyze.host.stacks import SCOPES, Stack, Stacks
from whyidle.analyze.results.parts import CAUSE_CODE, CAUSES
from whyidle.analyze.storage.arrays import Array

# Eager frameworks spend 5 to 100 us between ops. A longer stretch with no op is other code.
BETWEEN_OPS_NS = 250_000
# Within an op, a module or an optimizer, or where ops are not recorded, several ops' work may lie between
# two records.
INSIDE_MODEL_NS = 1_000_000
# An op that copies for longer than this is converting or packing the data.
PACKING_NS = 1_000_000
# With no GPU, an op that runs longer than this is doing arithmetic, not dispatch.
CPU_OP_NS = 150_000
# Unless under this share of its calls do: then the thread lost its core for a moment.
RARE_STALL_SHARE = 0.01
# NumPy, I/O and sleep are other code as soon as they are more than a passing call.
FOREIGN_CALL_NS = 50_000
# So is a function of the program's that never calls an op, once it is more than a model's small helper.
OP_FREE_CALL_NS = 100_000
# The framework's own frames are dispatch unless they stall for longer than any op's bookkeeping takes.
FRAMEWORK_NS = 20_000_000

# These do nothing long by themselves but read a list, one number at a time.
READS_LISTS = ("<built-in method tensor of type", "<built-in method as_tensor of type")
READS = ("aten::item", "aten::_local_scalar_dense")
KEEPS_ITS_CAUSE = np.isin(list(CAUSES), list(SCOPES.values()))


class CauseRules:
    """For each stack: the cause of a short stretch, that of a long one, and the length that divides them."""

    def __init__(self, spans: Spans, stacks: Stacks, has_device: bool, length: int) -> None:
        self._stacks, self._has_device, self._length = stacks, has_device, length
        self._has_calls = stacks.has_ops or any(label.kind == "api" for label in spans.labels)
        self._api_calls = {(s.parent, s.label.role) for s in stacks.all if s.label.kind == "api"}
        calls_ops = stacks.reaching(stacks.of("op", "api"))
        is_program = stacks.mask(lambda s: not s.author and s.label.role in ("user", "library"))
        self._op_free = stacks.under(is_program & (stacks.op < 0) & ~calls_ops)
        size = len(stacks.all)
        long_calls = np.bincount(spans.stack[spans.end - spans.start > CPU_OP_NS], minlength=size)
        self._seldom_long = long_calls < RARE_STALL_SHARE * np.bincount(spans.stack, minlength=size)
        # The framework's frames next to a long stretch of other code are no part of it.
        self._by_own_length = stacks.mask(
            lambda s: s.author == "framework" and s.label.kind == "python" and not s.in_collective
        )
        rules = [self._rule(stack) for stack in stacks.all]
        self._short_cause = np.array([CAUSE_CODE[short] for short, _, _ in rules], np.int8)
        self._long_cause = np.array([CAUSE_CODE[long] for _, long, _ in rules], np.int8)
        self._long_after_ns = np.array([ns for _, _, ns in rules])

    def judge(self, times: Array, stack: Array, call_cause: Array) -> Array:
        """The cause of each segment. A stretch of segments lasts until an op or call begins or ends.

        `call_cause` is that of a segment's API call where it depends on more than the name, or else -1.
        """
        begins = intervals.changes(self._stacks.op[stack])
        edges = times[np.append(begins, True)]
        edges.clip(0, self._length, out=edges)
        stretch = np.cumsum(begins, dtype=np.int32)
        cause = self._short_cause[stack]
        for part in intervals.batches(len(stack)):
            own = np.diff(times[part.start : part.stop + 1].clip(0, self._length))
            whole = edges[stretch[part]] - edges[stretch[part] - 1]
            length = np.where(self._by_own_length[stack[part]], own, whole)
            is_long = length > self._long_after_ns[stack[part]]
            np.copyto(cause[part], self._long_cause[stack[part]], where=is_long)
            overrules = (call_cause[part] >= 0) & ~KEEPS_ITS_CAUSE[cause[part]]
            np.copyto(cause[part], call_cause[part], where=overrules)
        return cause

    def _rule(self, stack: Stack) -> tuple[str, str, int]:
        is_ours = stack.author == "ours" and stack.op < 0
        fixed = stack.scope or stack.call_cause or ("profiler" if is_ours else None)
        if fixed == "sync" and stack.in_collective:
            fixed = "communication"
        if fixed:
            return fixed, fixed, 0
        if not self._has_calls:
            return "host_code", "host_code", 0
        # On a CPU, reading one number takes no time. A long read waits for a GPU that the trace lacks.
        if stack.label.name in READS and not self._has_device and not self._seldom_long[stack.id]:
            return "dispatch", "sync", CPU_OP_NS
        if stack.label.kind == "op" and (stack, "copy") in self._api_calls:
            return "dispatch", "transfer", PACKING_NS
        return (
            "dispatch",
            "communication" if stack.in_collective else "host_code",
            self._longest_dispatch(stack),
        )

    def _longest_dispatch(self, stack: Stack) -> int:
        is_op, has_ops = stack.label.kind == "op", self._stacks.has_ops
        if stack.author == "foreign" or stack.label.role in ("sleep", "io"):
            return FOREIGN_CALL_NS
        if stack.label.name.startswith(READS_LISTS):
            return BETWEEN_OPS_NS
        if self._op_free[stack.id] and has_ops:
            return OP_FREE_CALL_NS
        if is_op and (stack, "launch") in self._api_calls:  # choosing a kernel, not computing
            return FRAMEWORK_NS
        if is_op and not self._has_device:
            return intervals.NEVER if self._seldom_long[stack.id] else CPU_OP_NS
        if self._by_own_length[stack.id]:
            return FRAMEWORK_NS
        return INSIDE_MODEL_NS if stack.in_model or stack.op >= 0 or not has_ops else BETWEEN_OPS_NS
