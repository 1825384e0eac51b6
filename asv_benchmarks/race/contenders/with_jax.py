"""JAX with Optax: all the epochs of a run are one jitted `lax.scan`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...benchmarks.workloads import SEED, Workload
from . import CHECK_STEPS, Trial, movement

ACTIVATIONS = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "softplus": jax.nn.softplus,
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "sin": jnp.sin,
}
LOSSES = {  # of the logits
    "cross_entropy": optax.softmax_cross_entropy_with_integer_labels,
    "binary_cross_entropy": optax.sigmoid_binary_cross_entropy,
    "squared_error": optax.l2_loss,
    "absolute_error": lambda z, y: jnp.abs(z - y),
    "huber": optax.huber_loss,
}


def _trainer(workload: Workload, optimizer: Any) -> Any:
    def objective(layers: Any, a: Any, y: Any) -> Any:
        for W, b in layers[:-1]:
            a = ACTIVATIONS[workload.activation](a @ W + b)
        W, b = layers[-1]
        return LOSSES[workload.loss](a @ W + b, y).sum() / len(a)

    def train(state: Any, X: Any, y: Any, batches: Any) -> Any:
        def step(state: Any, rows: Any) -> tuple[Any, None]:
            layers, moments = state
            batch = (array.at[rows].get(mode="promise_in_bounds") if workload.batch_size else array for array in (X, y))
            updates, moments = optimizer.update(jax.grad(objective)(layers, *batch), moments)
            return (optax.apply_updates(layers, updates), moments), None

        return jax.lax.scan(step, state, batches)[0]

    return jax.jit(train, donate_argnums=0)


def fit(workload: Workload) -> Trial:
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    if workload.optimizer == "adam":
        optimizer = optax.adam(workload.learning_rate)
    else:
        optimizer = optax.sgd(workload.learning_rate, workload.momentum or None)
    train, rng = _trainer(workload, optimizer), np.random.default_rng(SEED)
    X, y = map(jnp.asarray, workload.data())
    layers = jax.tree.map(jnp.array, workload.initial_layers())
    state = layers, optimizer.init(layers)
    index_width = workload.batch_size or 1  # a full batch ignores its indices

    def run_steps(order: np.ndarray) -> None:
        nonlocal state
        state = jax.block_until_ready(train(state, X, y, order.astype(np.uint32).reshape(-1, index_width)))

    def run_epochs(epochs: int) -> None:
        # NumPy shuffles many times faster than jax.random.permutation, which sorts.
        run_steps(np.concatenate([rng.permutation(workload.steps * index_width) for _ in range(epochs)]))

    run_steps(np.arange(CHECK_STEPS * index_width))
    return Trial([run_epochs], movement(workload, jax.tree.map(np.array, state[0])))
