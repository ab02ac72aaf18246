"""Reinforcement learning: many calls of the policy on one state each, then a burst of updates.

The fix steps 16 environments at once.
"""

import sys

import torch
from loop import FIXED, start_clock, train

policy = torch.nn.Sequential(*[torch.nn.Linear(32, 32) for _ in range(12)])
environments = 16 if FIXED else 1
# On a fast machine the usual rollout is barely a pause, and may not be profiled as a phase.
rollouts, length = (12, 8192) if "long" in sys.argv else (25, 2048)


def act(states):
    with torch.no_grad():
        return policy(states).tanh()


start_clock()
for _ in range(rollouts):
    states = torch.randn(environments, 32)
    for _ in range(length // environments):
        states = act(states)
    for _ in range(40):
        train(torch.randn(64, 32))
