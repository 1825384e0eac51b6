"""Instructions that Numba has no words for: atomics, waiting, prefetching and the floating-point mode."""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from . import target
from .memory import emitted
from .vectors import INT32, INT64, Value, call, loop

_VOID = ir.VoidType()
_FLUSH_BITS = 1 << 24 if target.IS_ARM else 0x8040  # on x86, flush-to-zero and denormals-are-zero

if sys.platform == "win32":
    _yield = ctypes.WinDLL("kernel32").SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("fastffnn_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


def _get_mode(anything: Value) -> Value:
    builder = anything.builder
    if target.IS_ARM:
        return call(builder, "llvm.aarch64.get.fpcr", INT64)
    slot = cgutils.alloca_once_value(builder, INT32(0))
    if target.IS_X86:
        call(builder, "llvm.x86.sse.stmxcsr", _VOID, slot)
    return Value(builder, slot).load().convert(INT64)


def _set_mode(mode: Value) -> None:
    if target.IS_ARM:
        call(mode.builder, "llvm.aarch64.set.fpcr", _VOID, mode.raw)
    elif target.IS_X86:
        call(
            mode.builder,
            "llvm.x86.sse.ldmxcsr",
            _VOID,
            cgutils.alloca_once_value(mode.builder, mode.convert(INT32).raw),
        )


def _flush(anything: Value) -> Value:
    mode = _get_mode(anything)
    _set_mode(mode | _FLUSH_BITS)
    return mode


def _wait(long: Value) -> None:
    builder = long.builder
    with builder.if_else(long.raw) as (then, otherwise):
        with then:
            call(builder, "fastffnn_yield", INT32)
        with otherwise:
            if target.IS_ARM:
                call(builder, "llvm.aarch64.hint", _VOID, INT32(1))
            elif target.IS_X86:
                call(builder, "llvm.x86.sse2.pause", _VOID)


def prefetch(address: Value, *, to_write: bool = False) -> None:
    """Start loading a line into the cache. Any address will do: this never faults."""
    builder, bytes_at = address.builder, ir.IntType(8).as_pointer()
    pointer = (builder.bitcast if address.raw.type.is_pointer else builder.inttoptr)(address.raw, bytes_at)
    call(builder, "llvm.prefetch.p0", _VOID, pointer, INT32(int(to_write)), INT32(3), INT32(1))


def prefetch_range(address: Value, size: Value) -> None:
    with loop(address & -target.CACHE_LINE, address + size, target.CACHE_LINE) as line:
        prefetch(line)


def _atomic(operation: str) -> Any:
    return emitted(
        lambda pointer, value: types.int64,
        lambda pointer, value: Value(
            pointer.builder, pointer.builder.atomic_rmw(operation, pointer.raw, value.raw, "acq_rel")
        ),
    )


# Subnormal numbers, such as Adam's decayed moments, make Intel processors twice as slow. The mode belongs to a thread.
flush_subnormals = emitted(lambda anything: types.int64, _flush)  # returns the mode as it was
restore_mode = emitted(lambda mode: types.void, _set_mode)
wait = emitted(lambda long: types.void, _wait)  # spins once, or for a long wait offers the core to others
fetch = emitted(lambda address, size: types.void, prefetch_range)
atomic_add, atomic_max = _atomic("add"), _atomic("max")  # both return the value as it was
atomic_load = emitted(
    lambda pointer: types.int64,
    lambda pointer: Value(pointer.builder, pointer.builder.load_atomic(pointer.raw, "acquire", 8)),
)
