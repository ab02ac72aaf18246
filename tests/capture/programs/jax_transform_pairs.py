"""Prints the values of every pair of JAX's transforms over a jitted function."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import export


def gradient(function):
    # Summed outside `grad`, so that `grad` wraps the function itself whenever that gives one number.
    return lambda x: jax.grad(function if x.ndim == 0 else lambda y: function(y).sum())(x)


def shape_only(function):
    return lambda x: jnp.ones(jax.eval_shape(function, x).shape) * x


# Each has the transform, and the number of axes that it maps over.
TRANSFORMS = {
    "jit": (jax.jit, 0),
    "grad": (jax.grad, 0),
    "grad of a sum": (gradient, 0),
    "vmap": (jax.vmap, 1),
    "pmap": (jax.pmap, 1),
    "checkpoint": (jax.checkpoint, 0),
    "eval_shape": (shape_only, 0),
    "ahead of time": (lambda f: lambda x: jax.jit(f).lower(x).compile()(x), 0),
    "export": (
        lambda f: lambda x: export.export(jax.jit(f))(jax.ShapeDtypeStruct(x.shape, x.dtype)).call(x),
        0,
    ),
}

for (outer, (second, axes)), (inner, (first, more_axes)) in itertools.product(TRANSFORMS.items(), repeat=2):
    cube = jax.jit(lambda w: w * w * w)
    x = jnp.full((1,) * (axes + more_axes), 5.0)
    try:
        both = second(first(cube))
        value = [np.asarray(both(x)).tolist() for _ in range(2)]  # JAX dispatches the second call in C++
    except Exception as error:  # JAX refuses some pairs, and must refuse them in the same way
        value = type(error).__name__
    print(f"{outer} of {inner}: {value}")
