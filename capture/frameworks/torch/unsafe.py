"""The places in a torch program where a profiler must not start or stop, and where no step ends."""

import sys
import threading
from typing import Any


class _Compiled(threading.local):
    depth = 0  # how many calls of compiled functions this thread is inside


class _Graphs:
    capturing = 0  # the captures under way on any thread; waiting for the GPU would break them
    has_compiled = False  # whether the program has called torch.compile


compiled, graphs = _Compiled(), _Graphs()


def in_compiled_code(torch: Any) -> bool:
    """Between two graphs, torch.compile runs plain Python, but tries to compile each function called."""
    if "torch._dynamo.eval_frame" not in sys.modules:
        return False
    set_callback = torch._C._dynamo.eval_frame.set_eval_frame
    callback = set_callback(None)  # older versions have no way to only ask
    set_callback(callback)
    return callback is not None or compiled.depth > 0


def is_unsafe(torch: Any) -> bool:
    if in_compiled_code(torch) or graphs.capturing or torch._C._is_tracing():
        return True
    # Autograd calls Python for hooks, and restores the thread's profiler state when they return.
    backward = getattr(torch._C, "_current_graph_task_id", None)
    if backward is not None and backward() != -1:
        return True
    capturing = getattr(torch.cuda, "is_current_stream_capturing", None)  # this also sees a capture from C++
    return bool(capturing and torch.cuda.is_initialized() and capturing())
