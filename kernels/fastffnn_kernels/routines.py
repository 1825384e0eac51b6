"""Vector routines, which are compiled once per dtype, apart from the kernels that call them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types

from . import native
from .memory import emitted
from .vectors import INT32, INT64, Value, call, float_type, function

_definitions: list[Callable[[int], None]] = []


def _argument_types(letters: str, itemsize: int) -> list[ir.Type]:
    real = float_type(itemsize)
    pointers = {"p": real, "I": INT64, "N": INT32, "D": ir.DoubleType()}
    kinds = {"r": real, "i": INT64} | {letter: element.as_pointer() for letter, element in pointers.items()}
    return [kinds[letter] for letter in letters]


def routine(letters: str) -> Callable[[Callable[..., None]], Any]:
    """Turn a function that emits code into one that kernels call.

    Each letter is an argument: `p` points to the network's floats (the first must), `r` is such a float, `i` an
    integer, and `I`, `N` and `D` point to int64, int32 and float64.
    """

    def decorate(emit: Callable[..., None]) -> Any:
        def name(itemsize: int) -> str:
            return f"fastffnn_{emit.__name__}_{8 * itemsize}"

        def define(itemsize: int) -> None:
            def fill(module: ir.Module) -> None:
                with function(module, name(itemsize), *_argument_types(letters, itemsize)) as arguments:
                    emit(*arguments)

            native.compile_module(name(itemsize), fill, keep=True)

        def invoke(*values: Value) -> None:
            itemsize = values[0].load().itemsize
            kinds = zip(values, _argument_types(letters, itemsize), strict=True)
            operands = [(value if kind.is_pointer else value.convert(kind)).raw for value, kind in kinds]
            call(values[0].builder, name(itemsize), ir.VoidType(), *operands)

        _definitions.append(define)
        return emitted(lambda *arguments: types.void, invoke)

    return decorate


def load_routines(itemsize: int) -> None:
    """Call this before compiling or loading a kernel, which finds the routines by name."""
    for define in _definitions:
        define(itemsize)


def cases(selector: Value, keys: Iterable[int]) -> Iterator[int]:
    """A switch: the body of a `for` over this emits the code for each key."""
    builder = selector.builder
    end = builder.append_basic_block("end")
    switch = builder.switch(selector.raw, end)
    for key in keys:
        block = builder.append_basic_block(f"case{key}")
        switch.add_case(INT64(key), block)
        builder.position_at_end(block)
        yield key
        builder.branch(end)
    builder.position_at_end(end)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with condition.builder.if_then(condition.raw):
        yield
