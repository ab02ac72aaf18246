"""How many samples a step works on, and so how many the program gets through in a second."""

import json

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.results import Throughput

# The layers that a model may begin with: which input is the data, and its dimensions when it is one sample.
FIRST_LAYERS = {
    "aten::linear": (0, 1),
    "aten::conv1d": (0, 2),
    "aten::conv2d": (0, 3),
    "aten::conv3d": (0, 4),
    "aten::embedding": (1, 0),
}


def measure(evidence: Evidence) -> Throughput | None:
    steps = evidence.window.steps
    if not steps or not evidence.duration_ns:
        return None
    of_model = of_model_input(evidence)
    sizes = {int(size) for size in evidence.facts.get("batch_sizes", "").split() if size.isdecimal()}
    # A program may have several loaders, such as one for validation.
    of_loader = of_model if of_model in sizes else min(sizes) if len(sizes) == 1 else 0
    batches = round(evidence.calls(evidence.stacks.named(r"enumerate\(DataLoader\)")) / steps)
    known = {
        "given": evidence.events.number("step_samples") if evidence.window.source == "marks" else None,
        "loader": (of_loader or 0) * batches,
        "shapes": of_model and of_model * max(round(evidence.backward_passes / steps), 1),
    }
    for source, samples in known.items():
        if samples:
            return Throughput(samples, round(1e9 * samples * steps / evidence.loop_ns, 2), source)
    return None


def of_model_input(evidence: Evidence) -> int | None:
    """The first dimension of the first layer's input, unless it varies. A trained layer goes first."""
    stacks = evidence.stacks
    trained = np.zeros(len(stacks.all), bool)
    trained[stacks.forward[stacks.forward >= 0]] = True
    layers = stacks.labelled(lambda label: label.name in FIRST_LAYERS) & (evidence.calls_by_stack > 0)
    trained = layers & (stacks.reaching(trained) | stacks.under(trained))
    wanted = np.flatnonzero(trained if trained.any() else layers).tolist()
    rows = evidence.db.ask("diagnosis/throughput.first_inputs", stacks=wanted).fetchall() if wanted else []
    sizes = [_first_dimension(name, shapes) for name, shapes in rows]
    usual = max(sizes, key=sizes.count, default=None)
    return usual if 2 * sizes.count(usual) > len(sizes) else None


def _first_dimension(name: str, shapes: str) -> int | None:
    position, dimensions = FIRST_LAYERS[name]
    try:
        shape = json.loads(shapes)[position]
        size = shape[0] if len(shape) > dimensions else 1
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return size if isinstance(size, int) and 0 < size < 2**31 else None
