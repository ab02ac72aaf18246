"""Pickles a model and an optimizer of its own classes by value, as Ray, Dask and joblib do."""

import time

import cloudpickle
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, x):
        return self.layer(x)


class Lazy(torch.optim.Optimizer):
    def step(self, closure=None):
        pass


model = Net()
for _ in range(200):
    model(torch.ones(8))
    time.sleep(0.01)
print(cloudpickle.loads(cloudpickle.dumps(model)))
optimizer = Lazy(model.parameters(), {})
for _ in range(200):
    optimizer.step()
    time.sleep(0.01)
print(type(cloudpickle.loads(cloudpickle.dumps(optimizer))).__name__)
