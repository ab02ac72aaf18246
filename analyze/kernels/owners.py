"""Which phase of a step, and which part of the program, each call stack's GPU work belongs to."""

import numpy as np

from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.storage.arrays import Array, Columns


def by_stack(stacks: Stacks) -> Columns:
    """`source_id` is the label of the innermost module or function of the user's."""
    # A forward() or a lambda is passed over, because the module or function around it has a more useful name.
    is_source = stacks.labelled(
        lambda label: (
            label.role == "module" or (label.role == "user" and not label.name.endswith((" forward", ">")))
        )
    )
    source = stacks.nearest(is_source)
    source = np.where(stacks.forward_op >= 0, source[stacks.forward_op], source)
    return {
        "stack_id": np.append(np.arange(len(stacks.parent)), -1),
        "phase": phases(stacks),
        "source_id": np.append(stacks.label, -1)[source],
    }


def phases(stacks: Stacks) -> Array:
    backward, in_module, optimizer = (
        stacks.under(stacks.of(role)) for role in ("backward", "module", "optimizer")
    )
    # An optimizer step may run the forward pass, as a closure. An op outside any module, backward op or
    # optimizer step is taken to compute the loss, so it counts as forward.
    forward = in_module | (~optimizer & (stacks.op >= 0))
    names = np.select([backward, forward, optimizer], ["backward", "forward", "optimizer"], "other")
    return names.astype(object)
