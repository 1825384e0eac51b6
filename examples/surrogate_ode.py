"""Learn a pendulum's dynamics, then call the network from inside a compiled ODE loop."""

import time

import numpy as np
from numba import njit

from fastffnn import Adam, Network

EPOCHS, STEPS, STEP = 200, 10_000, 0.001


@njit
def pendulum(state, rate):
    angle, speed = state
    rate[0], rate[1] = speed, -9.81 * np.sin(angle) - 0.3 * speed


states = np.random.default_rng(0).uniform([-2, -6], [2, 6], (20_000, 2))
rates = np.empty_like(states)
for state, rate in zip(states, rates, strict=True):
    pendulum(state, rate)

net = Network([2, 32, 32, 2], activation="tanh", standardize=True, seed=0)
net.fit(states, rates, epochs=EPOCHS, optimizer=Adam(lambda epoch: 0.003 * (1 - epoch / EPOCHS)))
surrogate = net.as_numba()


@njit
def simulate(dynamics, state):
    """The midpoint method."""
    path, rate, middle = np.empty(STEPS), np.empty(2), np.empty(2)
    for step in range(STEPS):
        dynamics(state, rate)
        for i in range(2):
            middle[i] = state[i] + STEP / 2 * rate[i]
        dynamics(middle, rate)
        for i in range(2):
            state[i] += STEP * rate[i]
        path[step] = state[0]
    return path


true, learnt = (simulate(dynamics, np.array([1.5, 0.0])) for dynamics in (pendulum, surrogate))
print(f"largest error in the angle over {STEPS * STEP:.0f} s: {np.abs(true - learnt).max():.4f} rad")
start = time.perf_counter()
simulate(surrogate, np.array([1.5, 0.0]))
print(f"{(time.perf_counter() - start) / (2 * STEPS) * 1e9:.0f} ns per call of the network")
