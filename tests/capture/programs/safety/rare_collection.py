"""gc.collect() in every tenth step."""

import gc

from loop import CHECK, train

heap = [[number] for number in range(2_000_000)]
for step in range(20 if CHECK else 30_000):
    train(seconds=0.005)
    if step % 10 == 0:
        gc.collect()
