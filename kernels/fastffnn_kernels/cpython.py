"""A kernel as a built-in Python function that makes its own result: Python would take longer than a small network."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types

from .memory import emitted
from .vectors import INT32, INT64, Value, call

_ONE_ARGUMENT = 0x8  # METH_O
_NUMPY_FUNCTIONS = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94}  # places that NumPy's C interface fixes


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _from_python(name: str, *kinds: Any) -> Any:
    return ctypes.PYFUNCTYPE(*kinds)((name, ctypes.pythonapi))


_new_function = _from_python("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_open_capsule = _from_python("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
_table = _open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
for _name, _address in {**{name: _table[i] for name, i in _NUMPY_FUNCTIONS.items()}, "ndarray": id(np.ndarray)}.items():
    binding.add_symbol(f"fastffnn_{_name}", _address)


@cache
def _definition(address: int) -> _MethodDefinition:
    """Python only borrows it, so it is kept for ever."""
    return _MethodDefinition(b"kernel", address, _ONE_ARGUMENT, None)


def builtin(address: int, bound: object) -> Callable[[Any], Any]:
    """`f(x)` calls the C function with the addresses of `bound` and `x`, and holds the GIL. `f` keeps `bound` alive."""
    return _new_function(ctypes.addressof(_definition(address)), bound, None)


def _global(builder: ir.IRBuilder, name: str) -> Value:
    symbol = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, INT64, name)
    return Value(builder, builder.ptrtoint(symbol, INT64))


def _is_array(handle: Value) -> Value:
    """Not a subclass, which may hide a mask. The type is the last word of an object's header."""
    kind = (handle + object.__basicsize__ - 8).as_pointer(INT64).load()
    return kind.compare("==", _global(handle.builder, "fastffnn_ndarray"))


def _new_array(dtype: Value, dimensions: Value, shape: Value) -> Value:
    builder, null = dtype.builder, INT64(0)
    call(builder, "Py_IncRef", ir.VoidType(), dtype.raw)  # the array takes this reference
    kind, count = _global(builder, "fastffnn_ndarray").raw, dimensions.convert(INT32).raw
    return call(
        builder, "fastffnn_PyArray_NewFromDescr", INT64, kind, dtype.raw, count, shape.raw, null, null, INT32(0), null
    )


def _none(discarded: Value) -> Value:
    none = _global(discarded.builder, "_Py_NoneStruct")
    for name, handle in ("Py_DecRef", discarded), ("Py_IncRef", none):
        call(none.builder, name, ir.VoidType(), handle.raw)
    return none


is_array = emitted(lambda handle: types.boolean, _is_array)
new_array = emitted(lambda *arguments: types.int64, _new_array)  # 0 if there is no memory, with the error set
none_instead_of = emitted(lambda discarded: types.int64, _none)  # lets go of an object, or of 0
scalar_if_0d = emitted(
    lambda array: types.int64, lambda array: call(array.builder, "fastffnn_PyArray_Return", INT64, array.raw)
)
