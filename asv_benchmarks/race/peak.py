"""The physical limit: how many floating-point operations the cores do when they only multiply and add in registers."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from llvmlite import ir

from fastffnn_kernels import native, target, vectors

from .processes import pin, usable_cores
from .timing import best_seconds

# Independent sums hide the latency of every FMA unit, and leave registers for the operand.
SUMS = target.REGISTERS * 3 // 4
ROUNDS = 2_000_000  # some ms, against tens of µs to wake a thread


def _compile(itemsize: int) -> int:
    name, lanes = f"fma_peak_{itemsize}", target.lanes(itemsize)

    def emit(module: ir.Module) -> None:
        with vectors.function(module, name, vectors.float_type(itemsize).as_pointer(), vectors.INT64) as arguments:
            memory, rounds = arguments
            # Values come from memory and go back to it, so LLVM can neither merge the sums nor drop them.
            places = [memory + number * lanes for number in range(SUMS)]
            sums = [vectors.Variable(place.load(lanes)) for place in places]
            operand = memory.load(lanes)
            with vectors.loop(0, rounds):
                for total in sums:
                    total.set(total.get().fma(operand, operand))
            for place, total in zip(places, sums, strict=True):
                place.store(total.get())

    return native.compile_module(name, emit)


def peak_flops(dtype: str, cores: int) -> float:
    """Operations per second with `cores` cores busy at once, which may share units or slow each other's clock."""
    itemsize = np.dtype(dtype).itemsize
    multiply_add = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(_compile(itemsize))  # releases the GIL
    values = SUMS * target.lanes(itemsize)

    def work(core: int) -> None:
        pin([core])
        memory = np.full(values, 0.5, dtype)
        multiply_add(memory.ctypes.data, ROUNDS)

    chosen = usable_cores()[:cores]
    with ThreadPoolExecutor(cores) as pool:
        (seconds,) = best_seconds(lambda: list(pool.map(work, chosen)), rounds=30)
    return 2 * values * ROUNDS * cores / seconds
