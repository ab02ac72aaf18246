"""CUDA graphs on a CPU. As on a GPU, a replay repeats the recorded ops on the same memory, with no Python."""

import contextlib
import types

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Graph:
    replays = 0

    def __init__(self):
        self.ops = []

    def capture_begin(self):
        pass

    def capture_end(self):
        pass

    def replay(self):
        Graph.replays += 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for op, args, kwargs, results in self.ops:
                for old, new in zip(tree_leaves(results), tree_leaves(op(*args, **kwargs)), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class _Recorder(TorchDispatchMode):
    def __init__(self, graph):
        super().__init__()
        self.graph, self.written = graph, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a graph cannot read from the GPU")
        kwargs = kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        # Batch norm does not declare that it writes, so everything is noted.
        self.written += [
            (each, each.clone()) for each in tree_leaves(_memory((args, kwargs))) if torch.is_tensor(each)
        ]
        results = op(*args, **kwargs)
        self.graph.ops.append((op, *_memory((args, kwargs, results))))
        return results


def _memory(tree):
    """The same memory, with no hold on the tensors, so that autograd reuses them as it would."""

    def alias(tensor):
        empty = torch.empty(0, dtype=tensor.dtype)
        return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())

    return tree_map_only(torch.Tensor, alias, tree)


@contextlib.contextmanager
def recording(graph, **_):
    """Recording does no work, so what the ops have written is taken back."""
    draws = torch.get_rng_state()
    graph.capture_begin()
    with _Recorder(graph) as recorder:
        yield
    graph.capture_end()
    torch.set_rng_state(draws)
    for tensor, before in reversed(recorder.written):
        if 0 not in tensor.stride():
            tensor.copy_(before)


def install(set, helper):
    """`set` is such as `monkeypatch.setattr`. The CPU's random numbers stand for the GPU's."""
    stream = types.SimpleNamespace(wait_stream=lambda _: None)
    stand_ins = {
        "Stream": lambda *_: stream,
        "current_stream": lambda: stream,
        "stream": lambda _: contextlib.nullcontext(),
        "current_device": lambda: 0,
        "synchronize": lambda: None,
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
    }
    for name, value in stand_ins.items():
        set(torch.cuda, name, value)
    set(torch.cuda.graphs, "graph_pool_handle", lambda: None)
    set(helper, "_recording", recording)
    set(helper, "_can_be_replayed", lambda value: torch.is_tensor(value) or isinstance(value, helper._PLAIN))
    set(helper, "_draws_on_cpu", lambda draws=helper._draws_on_cpu: draws()[:1] + draws()[2:])
