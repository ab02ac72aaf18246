"""A Keras DQN with a NumPy environment.

The fault: each move diffuses heat over the plate cell by cell. With --fixed, NumPy does whole rows at once.
"""

import argparse

import keras
import numpy as np

SIDE = 200


class Plate:
    """Warm one of four corners so that the plate's temperature stays even."""

    def __init__(self, fixed):
        self.heat = np.zeros((SIDE, SIDE))
        self.fixed = fixed

    def step(self, action):
        heat = self.heat
        heat[(1, -2)[action // 2], (1, -2)[action % 2]] += SIDE
        old = heat.copy()
        if self.fixed:
            heat[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4
        else:
            for y in range(1, SIDE - 1):
                for x in range(1, SIDE - 1):
                    heat[y, x] = (old[y - 1, x] + old[y + 1, x] + old[y, x - 1] + old[y, x + 1]) / 4
        state = heat.reshape(2, SIDE // 2, 2, SIDE // 2).mean(axis=(1, 3)).ravel().astype(np.float32)
        return state, -state.std()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--moves", type=int, default=100)
args = parser.parse_args()

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(4)])
model.compile("adam", "mse")

plate, state, memory = Plate(args.fixed), np.zeros(4, np.float32), []
for _ in range(args.moves):
    best = model.predict_on_batch(state[None]).argmax()
    action = int(random.integers(4) if random.random() < 0.2 else best)
    after, reward = plate.step(action)
    memory.append((state, action, reward, after))
    state = after

    sample = [memory[index] for index in random.integers(len(memory), size=32)]
    states, actions, rewards, afters = map(np.array, zip(*sample, strict=True))
    targets = model.predict_on_batch(states)
    targets[np.arange(32), actions] = rewards + 0.9 * model.predict_on_batch(afters).max(axis=1)
    loss = model.train_on_batch(states, targets)
print(f"loss {float(loss):.3g}")
