"""Keeps a little of the results: what the models are fed, their losses or outputs, and their weights.

All stays on the GPU until the timing is over, since reading it would make the program wait.
"""

from __future__ import annotations

import sys
import threading
import weakref
from typing import Any, Callable, Iterator

from ..frameworks.torch import gpus, unsafe
from ..frameworks.torch.ranges import compiling
from ..in_process.hooking import BaseAgent
from . import seeds, weights
from .regime import Regime
from .weights import is_plain

MOST_LOSSES = 2000
MOST_CALLS, MOST_SAMPLES = 300, 100_000  # whose inputs are kept
DRAWS_STEPS = (2, 3)  # in which it looks at the random numbers; step 1 may make the weights


class _Inside(threading.local):
    model = False


class Witness:
    def __init__(self, step: Callable[[], int]) -> None:
        self._step, self._samples = step, 0
        self._losses: list[tuple[int, Any]] = []
        self._fed: list[tuple[int, list[Any]]] = []  # for each tensor of a call, a sum for each sample
        self._outputs: list[tuple[int, list[Any]]] = []
        self._pulls: list[tuple[Any, Any]] = []  # sums of each sample's input, and of its output's gradient
        # These are weak references, since a program may make a model for each step.
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._evaluations: list[tuple[int, int, list[Any], list[Any]]] = []  # see `TimedRun.evaluations`
        self._evaluated_in: dict[int, int] = {}  # the first such step, by the model's id
        self._first_called = (0, 0)  # a step, and the id of the first model that was called in it
        self._first_weights: dict[str, list[Any]] = {}
        self.regime = Regime()
        self._stock: dict[str, Any] = {}
        self._is_half = False
        self._model_draws: bool | None = None
        self._loop_draws: bool | None = None
        self._drawn: list[int | None] = []  # as of the last call of a model

    def install(self, torch: Any, agent: BaseAgent) -> None:
        call, inside = torch.nn.Module.__call__, _Inside()

        def watched(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if compiling() or inside.model or unsafe.compiled.depth or unsafe.graphs.capturing:
                return call(module, *args, **kwargs)
            step, fed = self._step(), len(self._fed)
            is_kept = self._keep_input(module, (args, kwargs))
            looks_at_draws = is_kept and step in DRAWS_STEPS
            if looks_at_draws:
                self._note_draws(by_model=False)
            inside.model = True
            try:
                result = call(module, *args, **kwargs)
            finally:
                inside.model = False
            if looks_at_draws:
                self._note_draws(by_model=True)
            if len(self._fed) > fed:
                self._keep_pull(self._fed[-1][1], result)
            if is_kept and not self._losses:
                self._outputs.append((step, _by_sample(result, most_tensors=1)))
            if self._losses and not (module.training and torch.is_grad_enabled()):
                self._keep_evaluation(module, (args, kwargs), result)
            return result

        def note_autocast(autocast: Any) -> None:
            self._is_half |= bool(autocast._enabled)

        agent.patch(torch.nn.Module, "__call__", watched)
        agent.before(torch.autograd, "backward", lambda losses, *_, **__: self._keep_loss(losses))
        self.regime.install(torch, agent)
        if hasattr(torch, "autocast"):
            agent.before(torch.autocast, "__enter__", note_autocast)

    def _note_draws(self, by_model: bool) -> None:
        """For the model only torch's numbers count, as a thread that loads may draw others meanwhile."""
        before, self._drawn = self._drawn, seeds.drawn()
        if by_model:
            self._model_draws = self._model_draws or before[-1] != self._drawn[-1]
        elif before:
            self._loop_draws = self._loop_draws or before != self._drawn

    def _keep_input(self, module: Any, inputs: Any) -> bool:
        """A model is an outermost module with parameters. The step's first is the one that gets the data."""
        if len(self._fed) >= MOST_CALLS or self._samples >= MOST_SAMPLES:
            return False
        if id(module) not in self._models:
            if next(module.parameters(), None) is None:
                return False
            self._models[id(module)] = module
        if self._first_called[0] != self._step():
            self._first_called = (self._step(), id(module))
        if self._first_called[1] == id(module):
            self._fed.append((self._step(), sums := _by_sample(inputs, most_tensors=3)))
            self._samples += len(sums[0]) if sums else 0
        return True

    def _keep_pull(self, fed: list[Any], result: Any) -> None:
        """Whatever the loss is, a sample's target shows in the gradient of the model's output."""

        def keep(gradient: Any) -> None:
            if gradient is not None and is_plain(gradient) and not unsafe.graphs.capturing:
                self._pulls.append((fed[0], _by_sample(gradient, most_tensors=1)[-1]))

        for output in _arrays(result) if fed else ():
            if is_plain(output) and output.grad_fn is not None and output.shape[:1] == fed[0].shape:
                output.register_hook(keep)
                return

    def _keep_evaluation(self, module: Any, inputs: Any, result: Any) -> None:
        """No loss shows what a validation computes. Each model's first one is kept."""
        step = self._step()
        if self._evaluated_in.setdefault(id(module), step) != step or len(self._evaluations) >= MOST_CALLS:
            return
        output = next((each for each in _arrays(result) if is_plain(each) and each.dim()), None)
        if output is not None and next(module.parameters(), None) is not None:
            sums = _by_sample(inputs, most_tensors=1), _by_sample(output, most_tensors=1)
            self._evaluations.append((step, output.shape[1:].numel(), *sums))

    def _keep_loss(self, result: Any) -> None:
        # A training step may return the whole model. Its loss is then the first single number.
        floats = [each for each in _arrays(result) if "float" in str(each.dtype)]
        if floats and len(self._losses) < MOST_LOSSES and not unsafe.graphs.capturing:
            self._losses.append((self._step(), _size(min(floats, key=lambda each: len(each.shape)))))

    def add_result(self, source: str, result: Any) -> None:
        """The hooks of JAX and TensorFlow give what a step has returned. Those of torch give None."""
        if source == "optimizer":
            self._keep_loss(result)
            if not self._first_weights:
                self._first_weights = weights.sample(list(self._models.values()))
        elif len(self._outputs) < MOST_CALLS and not self._losses:
            floats = [each for each in _arrays(result) if "float" in str(each.dtype)]
            self._outputs += [(self._step(), [_size(each)]) for each in floats[:1]]

    def largest_batch(self) -> int:
        return max((len(sums[0]) for _, sums in self._fed if sums), default=0)

    def take_stock(self) -> None:
        self._stock = {
            "stock_step": self._step() - 1,
            "weights": weights.sample(list(self._models.values())),
            "draws": seeds.drawn(),
            **self.regime.read(),
        }

    def read(self) -> dict[str, Any]:
        if not self._stock:
            self.take_stock()
        last, torch = self._stock["weights"], sys.modules.get("torch")
        types = {str(each.dtype) for tensors in last.values() for each in tensors}
        return {
            **self._stock,
            "weights": {name: _numbers(tensors) for name, tensors in last.items()},
            "first_weights": {name: _numbers(tensors) for name, tensors in self._first_weights.items()},
            "losses": [(step, float(loss)) for step, loss in self._losses],
            "fed": [(step, _for_each_sample(sums)) for step, sums in self._fed],
            "outputs": [(step, _for_each_sample(sums)) for step, sums in self._outputs if not self._losses],
            "evaluations": [
                (step, width, _for_each_sample(fed), _for_each_sample(output))
                for step, width, fed, output in self._evaluations
            ],
            "pulls": [
                pair for sums in self._pulls[:MOST_CALLS] for pair in zip(*(each.tolist() for each in sums))
            ],
            "model_draws": self._model_draws,
            "loop_draws": self._loop_draws,
            "is_half": self._is_half or bool(types & {"torch.float16", "torch.bfloat16"}),
            "has_tf32": bool(
                torch and torch.cuda.is_initialized() and gpus.allows_tf32(torch.backends.cuda.matmul)
            ),
        }


def _arrays(value: Any) -> Iterator[Any]:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        yield value
    elif isinstance(value, (list, tuple)) or callable(getattr(value, "values", None)):
        for part in value if isinstance(value, (list, tuple)) else value.values():
            yield from _arrays(part)
    elif "jax" in sys.modules:  # its trees may be of any class
        yield from (
            leaf for leaf in sys.modules["jax"].tree_util.tree_leaves(value) if hasattr(leaf, "dtype")
        )


def _by_sample(value: Any, most_tensors: int) -> list[Any]:
    """Sums of each row. One is of every other number, since probabilities always add up to 1."""
    float32 = sys.modules["torch"].float32
    tensors = [each.detach() for each in _arrays(value) if is_plain(each) and each.dim()][:most_tensors]
    tables = [each.reshape(len(each), -1) for each in tensors]
    return [rows.sum(1, dtype=float32) for rows in (*tables, *(each[:, ::2] for each in tables[:1]))]


def _for_each_sample(sums: list[Any]) -> list[float]:
    columns = [_numbers([each]) for each in sums if each.shape == sums[0].shape]
    return [sum(row) for row in zip(*columns)]


def _numbers(arrays: list[Any]) -> list[float]:
    return [number for each in arrays for number in (each.tolist() if len(each.shape) else [float(each)])]


def _size(array: Any) -> Any:
    """The result is a new array, since the program may overwrite its own, or give it away."""
    array = array.detach() if hasattr(array, "detach") else array
    if not len(array.shape):
        return array * 1
    return abs(array).mean() if hasattr(array, "mean") else sys.modules["tensorflow"].reduce_mean(abs(array))
