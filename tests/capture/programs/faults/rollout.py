"""Reinforcement learning: many calls of the policy on one state each, then a burst of updates.

The fix steps 16 environments at once.
"""

import torch
from loop import FIXED, start_clock, train

policy = torch.nn.Sequential(*[torch.nn.Linear(32, 32) for _ in range(12)])
environments = 16 if FIXED else 1


def act(states):
    with torch.no_grad():
        return policy(states).tanh()


start_clock()
for _ in range(25):
    states = torch.randn(environments, 32)
    for _ in range(2048 // environments):
        states = act(states)
    for _ in range(40):
        train(torch.randn(64, 32))
