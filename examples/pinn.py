"""A physics-informed network in DeepXDE: the heat equation on a rod.

The fault: a default device is set. From torch 2.1 DeepXDE does that by itself whenever it sees a GPU,
and every torch call then takes a detour through Python, in torch/utils/_device.py.
With --fixed there is no default device; on a GPU, tensors go there by their default type instead.
"""

import argparse
import os

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import numpy as np
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--iterations", type=int, default=300)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
if args.fixed:
    torch.set_default_device(None)
    if device == "cuda":
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
else:
    torch.set_default_device(device)


def heat(x, u):
    return dde.grad.jacobian(u, x, j=1) - 0.4 * dde.grad.hessian(u, x, i=0, j=0)


dde.config.set_random_seed(0)
rod = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
conditions = [
    dde.icbc.DirichletBC(rod, lambda x: 0, lambda _, on_boundary: on_boundary),
    dde.icbc.IC(rod, lambda x: np.sin(np.pi * x[:, :1]), lambda _, at_start: at_start),
]
data = dde.data.TimePDE(rod, heat, conditions, num_domain=64, num_boundary=16, num_initial=16)
model = dde.Model(data, dde.nn.FNN([2, *[16] * 6, 1], "tanh", "Glorot normal"))
model.compile("adam", lr=1e-3)
model.train(iterations=args.iterations, display_every=args.iterations)
