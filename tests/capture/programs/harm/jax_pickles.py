"""Pickles `jax.jit` itself, as Ray and joblib do when they send a function away."""

import functools
import pickle

import cloudpickle
import jax
from jax import jit


def remote(x):
    return jit(jax.numpy.negative)(x)


print(pickle.loads(pickle.dumps(functools.partial(jax.jit, inline=True)))(lambda x: x + 1)(1))
print(cloudpickle.loads(cloudpickle.dumps(remote))(2))
