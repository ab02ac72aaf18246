"""The helper that a patch adds gives the results of the plain code. The graphs here are pretended."""

import copy
import inspect
import io
import random

import pytest

torch = pytest.importorskip("torch")
from tests import pretend_graphs  # noqa: E402
from whyidle.trials.helpers import cuda_replay  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    pretend_graphs.install(monkeypatch.setattr, cuda_replay)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", pretend_graphs.Graph)
    monkeypatch.setattr(pretend_graphs.Graph, "replays", 0)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1)
        self.layers, self.scale, self.jitters = torch.nn.Sequential(*layers), 1.0, False

    def forward(self, x):
        return {"y": self.layers(x) * (random.random() if self.jitters else self.scale), "name": "y"}


def train(way, meanwhile):
    torch.manual_seed(0), random.seed(0)
    model, losses = Net(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)

    def step(x):
        optimizer.zero_grad()
        loss = model(x)["y"].square().mean()
        loss.backward()
        optimizer.step()
        return loss

    if way == "step":
        step = cuda_replay.graphed_step(step)
    elif way == "model":
        cuda_replay.graph_model(model)
    for number in range(24):
        losses.append(step(torch.randn(5 if number % 4 == 3 else 6, 4)))
        meanwhile(number, model, optimizer)
    return [each.detach() for each in losses], model.state_dict()


def validate(model):
    with torch.no_grad():
        model.eval()(torch.ones(3, 4))
    model.train()


CHANGES = {
    "nothing": lambda *_: None,
    "a schedule begins": lambda at, _, optimizer: at > 12 and optimizer.param_groups[0].update(lr=1 / at),
    "an attribute": lambda at, model, _: at == 12 and setattr(model, "scale", 0.5),
    "dropout ends": lambda at, model, _: at == 12 and setattr(model.layers[2], "p", 0.0),
    "a layer is frozen": lambda at, model, _: at == 12 and model.layers[0].requires_grad_(False),
    "the weights move": lambda at, model, _: at == 12 and model.double().float(),
    "python draws": lambda at, model, _: at == 12 and setattr(model, "jitters", True),
    "validation": lambda at, model, _: at % 5 or validate(model),
}


@pytest.mark.parametrize("way", ["step", "model"])
@pytest.mark.parametrize("change", CHANGES)
def test_replays_follow_what_the_program_changes(way, change):
    torch.testing.assert_close(train(way, CHANGES[change]), train("plain", CHANGES[change]))
    assert pretend_graphs.Graph.replays >= 6


def test_the_pretended_graph_freezes_python_as_a_real_one_does():
    x, graph, factor = torch.ones(1), pretend_graphs.Graph(), [2]
    with pretend_graphs.recording(graph):
        x.mul_(factor[0])
    factor[0] = 5
    graph.replay()
    assert x.item() == 2


@pytest.mark.parametrize("calls, passes", [(1, 3), (2, 1)], ids=["accumulated", "called twice"])
def test_a_replayed_model_adds_its_gradients_up(calls, passes):
    def gradients(replayed):
        torch.manual_seed(0)
        model, found = Net(), []
        if replayed:
            cuda_replay.graph_model(model)
        for _ in range(8):
            model.zero_grad()
            model(torch.ones(6, 4))  # a result that is thrown away must not hold the graph for ever
            for _ in range(passes):
                sum(model(torch.randn(6, 4))["y"].square().mean() for _ in range(calls)).backward()
            found.append([each.grad for each in model.parameters()])
        return found

    torch.testing.assert_close(gradients(True), gradients(False))
    assert pretend_graphs.Graph.replays > 12


def test_a_copy_of_a_replayed_model_is_an_ordinary_one():
    model, x, file = Net().eval(), torch.randn(6, 4), io.BytesIO()
    cuda_replay.graph_model(model, with_gradients=False)
    with torch.inference_mode():
        before = [model(x + at)["y"] for at in range(8)]
    assert pretend_graphs.Graph.replays == 4 and list(inspect.signature(model.forward).parameters) == ["x"]
    torch.save(model, file)
    copies = [copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    torch.nn.init.zeros_(model.layers[0].weight)
    assert b"cuda_replay" not in file.getvalue()
    for each in copies:
        torch.testing.assert_close([each(x + at)["y"] for at in range(8)], before)


def test_a_module_that_the_model_only_calls_still_learns():
    outer, model = torch.nn.Linear(1, 1), Net()
    model.forward = lambda x: outer(Net.forward(model, x)["y"])
    cuda_replay.graph_model(model)
    for _ in range(8):
        outer.zero_grad()
        model(torch.randn(6, 4)).sum().backward()
        assert outer.bias.grad.item() == 6
