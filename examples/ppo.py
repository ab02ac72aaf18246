"""Stable-Baselines3's PPO, at its default settings, on a slow environment. It knows nothing of whyidle.

The fault: the environment moves its particles one at a time, in Python. With --fixed, NumPy moves them all.
"""

import argparse

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

PARTICLES = 2000


class Swarm(gym.Env):
    """Push a cloud of particles on springs so that its centre stays at zero."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, fixed):
        self.move = self.move_all if fixed else self.move_each_particle

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = self.np_random.normal(size=(2, PARTICLES))
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.move(int(action) - 1)
        self.age += 1
        seen = self.observe()
        return seen, -abs(float(seen[0])), False, self.age == 200, {}

    def move_each_particle(self, push):
        for index in range(PARTICLES):
            self.speed[index] += 0.05 * (push - self.place[index])
            self.place[index] += 0.05 * self.speed[index]

    def move_all(self, push):
        self.speed += 0.05 * (push - self.place)
        self.place += 0.05 * self.speed

    def observe(self):
        return np.array([self.place.mean(), self.speed.mean()], dtype=np.float32)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--cycles", type=int, default=4, help="of 2,048 environment steps each")
args = parser.parse_args()
PPO("MlpPolicy", Swarm(args.fixed), seed=0).learn(total_timesteps=2048 * args.cycles)
print("trained")
