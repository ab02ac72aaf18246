"""How fast the GPU's products ran: by shape, and over the whole step if nearly all of them are counted."""

import json
from collections import Counter

from whyidle.analyze.kernels import arithmetic, peaks
from whyidle.analyze.results import Arithmetic, GpuWork
from whyidle.analyze.results.wording import percent
from whyidle.analyze.storage.database import Database

PRECISIONS = {"double": "float64", "float": "float32", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
PRODUCTS = ("matmul", "convolution", "attention")
COUNTED_SHARE = 0.9
# Why the time of some products is not counted.
NO_OP = "The rest comes from a CUDA graph, from compiled code, or from ops whose work whyidle cannot count."
NO_SETTINGS = "The rest lacks settings, such as a convolution's stride, that torch records from 2.1 on."
TOO_FAST = "The rest would be above the GPU's peak, so its shapes or its times do not tell all."


class Speeds:
    def __init__(self, db: Database, device_name: str) -> None:
        self.rows: list[Arithmetic] = []  # one for each op and shape, with the longest GPU time first
        self._above = peaks.most_above(device_name)
        self._left_out: Counter[str] = Counter()
        self.has_shapes = db.one("kernels/totals.has_shapes")
        if not self.has_shapes:
            return
        self._product_ns = db.one("kernels/inputs.product_time")
        peak = peaks.find(device_name)
        timed = db.ask("kernels/inputs.timed", ops=arithmetic.OPS).fetchall()
        for op, shapes, types, scalars, is_tf32, calls, ns in timed:
            try:
                dims = json.loads(shapes)
                rate = arithmetic.flops(op, dims, json.loads(scalars or "[]")) * calls / ns / 1000
                precision = PRECISIONS.get(json.loads(types or "[null]")[0], "unknown")
                shown = " by ".join("x".join(map(str, shape)) for shape in arithmetic.operands(op, dims)[:2])
            except (ValueError, TypeError, LookupError, ArithmeticError):
                self._left_out[NO_OP if scalars else NO_SETTINGS] += ns
                continue
            precision = "tf32" if is_tf32 else precision
            limit = peak.of(precision) if peak else None
            if 0 <= rate <= self._above * (limit or peaks.highest(precision)):
                self.rows.append(Arithmetic(op, shown, precision, calls, ns, rate, limit))
            else:
                self._left_out[TOO_FAST] += ns

    def over_step(self, work: GpuWork, duration_ns: int) -> None:
        """Fill in the speed of the whole step, once its length without the profiler is known."""
        speed = sum(row.tflops * row.device_ns for row in self.rows) / max(duration_ns, 1)
        times: Counter[float] = Counter()
        for row in self.rows:
            if row.peak_tflops:
                times[row.peak_tflops] += row.device_ns
        # A step of several precisions may be quicker than the peak of the one that takes longest.
        work.peak_tflops = next(
            (peak for peak, _ in times.most_common() if self._above * peak >= speed), None
        )
        work.why_no_speed = self._obstacle(work)
        if times and not work.peak_tflops and not work.why_no_speed:
            work.why_no_speed = "It would be above the GPU's peak, so the trace's times do not tell all."
        work.tflops = None if work.why_no_speed else speed

    def _obstacle(self, work: GpuWork) -> str | None:
        if not any(kind in work.classes for kind in PRODUCTS):
            return "No kernel is known to be a matrix product or a convolution."
        if not self.has_shapes:
            return "The trace does not record the ops' shapes."
        counted = sum(row.device_ns for row in self.rows)
        if counted < COUNTED_SHARE * self._product_ns:
            # A reason tends to hold for more than its own ops: an old torch also has other backward ops.
            least = (self._product_ns - counted) / 5
            why = next((why for why, ns in self._left_out.most_common() if ns >= least), NO_OP)
            return (
                f"The amount of work is known for {percent(counted, self._product_ns)} of the time in "
                f"matrix products, convolutions and attention. {why}"
            )
        if work.classes.get("other", 0) > counted:
            return "More time goes to kernels of an unknown kind than to the products that can be counted."
        return None
