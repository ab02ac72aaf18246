"""Stable-Baselines3's PPO on two environments in processes of their own. `solve_contacts` is to blame."""

import time

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv


def solve_contacts():
    time.sleep(0.008)


class Slow(gymnasium.Wrapper):
    def step(self, action):
        solve_contacts()
        return super().step(action)


def make_env():
    return Slow(gymnasium.make("CartPole-v1"))


if __name__ == "__main__":
    environments = SubprocVecEnv([make_env] * 2)
    model = PPO("MlpPolicy", environments, n_steps=128, n_epochs=10, seed=0, device="cpu").learn(256 * 10)
    environments.close()
    print(f"{sum(map(torch.sum, model.policy.parameters())):.5f}")
