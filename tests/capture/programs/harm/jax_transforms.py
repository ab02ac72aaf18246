"""Transforms of a jitted function, compiled ahead of time. The gradient of w * w at 5 is 10."""

import jax
import jax.numpy as jnp

loss = jax.jit(lambda w: w * w)
total = jax.jit(lambda x: x.sum())
w, rows = jnp.float32(5), jnp.ones((4, 3))
print(jax.jit(jax.grad(loss)).lower(w).compile()(w))
print(jax.export.export(jax.jit(jax.grad(loss)))(w).call(w))
print(jax.eval_shape(jax.vmap(total), rows).shape)
print(jax.jit(jax.vmap(total)).lower(rows).compile()(rows))
print(jax.make_jaxpr(jax.grad(total))(rows).out_avals)
