"""`deepspeed_zero.py STAGE`, for torchrun: 60 steps of ZeRO with two groups of parameters, on the CPU."""

import sys
import time

import deepspeed
import torch


def fetch_batch():
    time.sleep(0.02)
    return torch.ones(4, 32)


torch.manual_seed(0)
layers = [torch.nn.Linear(32, 32) for _ in range(2)]
model = torch.nn.Sequential(*layers)
weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers]
optimizer = torch.optim.AdamW([{"params": weights}, {"params": biases, "weight_decay": 0}])
# Stage 3 splits each group again, as it does for a large model.
zero = {"stage": int(sys.argv[1]), "sub_group_size": 1}
config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": zero}
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # slow to compile, and only for several ranks
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
for _ in range(60):
    loss = engine(fetch_batch()).square().mean()
    engine.backward(loss)
    engine.step()
print(f"loss {loss.item():.6f}")
