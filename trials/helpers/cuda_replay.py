"""Replays a training step or a model as a CUDA graph, which saves launching each kernel from Python.

`whyidle try` added this file. It needs torch 2.4, and nothing of whyidle.

A graph repeats what it has recorded. So it is used only while the inputs' shapes, the modules' attributes and
the optimizer's settings are as they were. At any other time, and on a CPU, your code runs as it always did.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import random
import sys
import weakref
from typing import Any, Callable, Iterator
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

WARM_UP_CALLS = 3  # for each shape, before it is recorded. They are real steps.
MOST_GRAPHS = 4  # each holds memory of its own
_PLAIN = (bool, int, float, str, type(None))
# In the default mode, a loader's thread that pins memory would spoil the recording.
_recording = functools.partial(torch.cuda.graph, capture_error_mode="thread_local")
_side_stream = functools.lru_cache(maxsize=None)(lambda device: torch.cuda.Stream(device))


def graphed_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that makes one whole update. What it returns has no gradient."""
    known = _Known()

    def eagerly(inputs: Any) -> Any:
        with known.watching():
            outputs = tree_map_only(torch.Tensor, torch.detach, step(*inputs))
        known.check_outputs(outputs)
        return outputs

    def record(inputs: Any) -> tuple[Any, list[Any], Any]:
        graph, kept = torch.cuda.CUDAGraph(), tree_map_only(torch.Tensor, torch.clone, inputs)
        with _recording(graph, stream=_side_stream(torch.cuda.current_device())):
            return graph, _tensors(kept), eagerly(kept)

    @functools.wraps(step)
    def run(*inputs: Any) -> Any:
        key = known.key_for(inputs)
        if key is None:
            return step(*inputs) if known.modules else eagerly(inputs)
        if known.is_warming_up(key):
            side = _side_stream(torch.cuda.current_device())
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                outputs = eagerly(inputs)
            torch.cuda.current_stream().wait_stream(side)
            return outputs
        if key not in known.graphs:
            known.graphs[key] = record(inputs)
        graph, kept, outputs = known.graphs[key]
        for target, given in zip(kept, _tensors(inputs)):
            target.copy_(given)
        graph.replay()
        return tree_map_only(torch.Tensor, torch.clone, outputs)  # the next replay overwrites them

    return run


def graph_model(model: Any, with_gradients: bool = True) -> None:
    """Replays the model's calls that need gradients, with their backward pass; or else those that do not."""
    model.forward = _Forward(model, with_gradients)


class _Forward:
    def __init__(self, model: Any, with_gradients: bool) -> None:
        functools.update_wrapper(self, model.forward)
        self._model, self._forward, self._with_gradients = model, model.forward, with_gradients
        self._known = _Known()
        self._awaiting_backward: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, or a saved one, has its ordinary `forward`."""
        return getattr, (self._model, "forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        known, inputs = self._known, (args, kwargs)
        is_watched = _Known.is_watching or torch.jit.is_tracing() or torch.compiler.is_compiling()
        if is_watched or torch.is_grad_enabled() != self._with_gradients:
            return self._forward(*args, **kwargs)
        key = known.key_for(inputs)
        if not known.modules or (key and known.is_warming_up(key)):
            known.add(self._model)
            with known.watching():
                outputs = self._forward(*args, **kwargs)
            known.check_outputs(outputs)
            return outputs
        # Until its backward pass has run, a graph holds what that pass needs.
        if key is None or (key in self._awaiting_backward and self._awaiting_backward[key]()):
            return self._forward(*args, **kwargs)
        if key not in known.graphs:
            if len(known.weights) != len(list(self._model.parameters())):  # others' would get no gradient
                return self._forward(*args, **kwargs)
            known.graphs[key] = self._record(inputs)
            known.note_state()
        replay, layout = known.graphs[key]
        outputs = replay(*_tensors(inputs), *known.weights)
        for node in {each.grad_fn for each in outputs} - {None}:
            hook = functools.partial(self._after_backward, key)
            node.register_hook(hook)
            self._awaiting_backward[key] = weakref.ref(hook)  # it ends with a result that is thrown away
        return _with_tensors(layout, [each.clone() for each in outputs])

    def _after_backward(self, key: Any, gradients: Any, _: Any) -> Any:
        """The gradients are copied, since the next replay overwrites them."""
        self._awaiting_backward.pop(key, None)
        return _with_tensors(gradients, torch._foreach_mul(_tensors(gradients), 1))

    def _record(self, inputs: Any) -> tuple[Any, Any]:
        model, given = self._model, _tensors(inputs)
        results: list[Any] = []
        names = [name for name, _ in model.named_parameters()]
        precision = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled()

        def call(*tensors: Any) -> tuple[Any, ...]:
            args, kwargs = _with_tensors(inputs, tensors)
            named = dict(zip(names, tensors[len(given) :]))
            with torch.autocast("cuda", *precision, cache_enabled=False):
                results[:] = [torch.func.functional_call(model, named, args, kwargs)]
            return tuple(_tensors(results))

        weights = self._known.weights
        samples = [each.detach().clone() for each in given] + [each.detach() for each in weights]
        for sample, original in zip(samples, given + weights):
            sample.requires_grad_(original.requires_grad and self._with_gradients)
        # Recording calls the model a few times, which must leave no trace.
        buffers, draws = [each.clone() for each in model.buffers()], torch.cuda.get_rng_state()
        in_our_mode = mock.patch.object(torch.cuda, "graph", _recording)
        with self._known.watching(), in_our_mode, torch.autocast("cuda", enabled=False):
            replay = torch.cuda.make_graphed_callables(call, tuple(samples), allow_unused_input=True)
        torch.cuda.set_rng_state(draws)
        for each, before in zip(model.buffers(), buffers):
            each.data.copy_(before)
        return replay, results[0]


class _Known:
    """What the first calls have shown of a piece of code, and its graphs."""

    is_watching = False

    def __init__(self) -> None:
        self.modules: dict[Any, dict[str, Any]] = {}  # each with its attributes
        self.weights: list[Any] = []
        self.graphs: dict[Any, Any] = {}
        self._optimizers: set[Any] = set()
        self._calls: collections.Counter[Any] = collections.Counter()
        self._attributes: list[Any] = []
        self._settings: Any = None
        self._cannot_replay = False

    def add(self, model: Any) -> None:
        if model not in self.modules:
            self.modules.update({each: vars(each) for each in model.modules()})

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        hooks = [
            torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: self.add(module)),
            register_optimizer_step_post_hook(lambda optimizer, *_: self._optimizers.add(optimizer)),
        ]
        draws, _Known.is_watching = _draws_on_cpu(), True
        try:
            yield
        finally:
            _Known.is_watching = False
            for hook in hooks:
                hook.remove()
        # Resuming an older checkpoint makes an optimizer not capturable.
        groups = [group for each in self._optimizers for group in each.param_groups]
        self._cannot_replay |= draws != _draws_on_cpu() or not all(
            each.get("capturable", True) for each in groups
        )

    def check_outputs(self, outputs: Any) -> None:
        self._cannot_replay |= not all(map(_can_be_replayed, tree_leaves(outputs)))

    def key_for(self, inputs: Any) -> Any:
        """Calls with the same key can share a graph. It is None if this one must run as it is."""
        leaves, layout = tree_flatten(inputs)
        if self._cannot_replay or not self.modules or not all(map(_can_be_replayed, leaves)):
            return None
        if self.note_state():
            self._calls.clear()
            self.graphs.clear()
        if not (self.weights and _can_be_replayed(self.weights[0])):
            return None
        forms = tuple(
            (each.shape, each.stride(), each.dtype, each.requires_grad) if torch.is_tensor(each) else each
            for each in leaves
        )
        mode = torch.is_inference_mode_enabled(), torch.is_autocast_enabled()
        key = forms, layout, mode, torch.get_autocast_dtype("cuda")
        return key if key in self.graphs or len(self.graphs) < MOST_GRAPHS else None

    def is_warming_up(self, key: Any) -> bool:
        self._calls[key] += 1
        return self._calls[key] <= WARM_UP_CALLS

    def note_state(self) -> bool:
        """Returns whether anything that a graph has frozen differs from the last look."""
        attributes = list(itertools.chain.from_iterable(map(dict.values, self.modules.values())))
        if not self.graphs:
            self.weights = list(dict.fromkeys(each for one in self.modules for each in one.parameters(False)))
        groups = [group for each in self._optimizers for group in each.param_groups]
        settings = (
            [(each.data_ptr(), each.requires_grad) for each in self.weights],
            [
                id(each) if isinstance(each, (list, torch.Tensor)) else each
                for group in groups
                for each in group.values()
            ],
            len(attributes),
        )
        is_same = settings == self._settings and all(map(operator.is_, attributes, self._attributes))
        self._attributes, self._settings = attributes, settings
        return not is_same


def _can_be_replayed(value: Any) -> bool:
    if torch.is_tensor(value):
        return bool(value.is_cuda and value.device.index == torch.cuda.current_device())
    return isinstance(value, _PLAIN)


def _draws_on_cpu() -> Any:
    """A graph would repeat one draw for ever. Those on the GPU are drawn anew."""
    numpy = sys.modules.get("numpy")
    _, words, position, *_ = numpy.random.get_state() if numpy else (None, [], 0)
    return random.getstate(), torch.get_rng_state().tolist(), list(words), position


def _tensors(tree: Any) -> list[Any]:
    return [each for each in tree_leaves(tree) if torch.is_tensor(each)]


def _with_tensors(tree: Any, tensors: Any) -> Any:
    leaves, layout = tree_flatten(tree)
    others = iter(tensors)
    return tree_unflatten([next(others) if torch.is_tensor(each) else each for each in leaves], layout)
