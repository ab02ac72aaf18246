"""`jax_loop.py plain|flax|recompiles`: its time goes into `make_batch`, or into compiling."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

mode = sys.argv[1]


def make_batch(rows):
    time.sleep(0.02)
    return np.ones((rows, 8), np.float32)


@jax.jit
def normalize(batch):
    return batch / 8


@jax.jit
def train_step(weights, batch):
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean((batch @ w - 1) ** 2))(weights)
    return weights - 0.1 * gradient, loss


if mode == "flax":
    import optax
    from flax import nnx

    model = nnx.Linear(8, 1, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def flax_step(model, optimizer, batch):
        loss, gradients = nnx.value_and_grad(lambda model: jnp.mean((model(batch) - 1) ** 2))(model)
        optimizer.update(model, gradients)
        return loss


weights = jnp.zeros(8)
for step in range(50 if mode == "recompiles" else 160):
    batch = make_batch(4 + step if mode == "recompiles" else 4)
    if mode == "flax":
        loss = flax_step(model, optimizer, normalize(batch))
    else:
        weights, loss = train_step(weights, normalize(normalize(batch)))
print(f"{float(loss):.6f}")
