"""From Python functions and LLVM modules to machine code. Our uses of Numba's private compiler are in this file."""

import os
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, njit
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock as _lock
from numba.core.registry import cpu_target

from . import cache

if config.DISABLE_JIT:
    raise RuntimeError("the kernels cannot run with NUMBA_DISABLE_JIT set; unset it, or use fastffnn.reference.Network")

_CODEGEN = cpu_target.target_context.codegen()
# Numba's view of the processor, not the host's, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are honoured.
TRIPLE, PROCESSOR, FEATURES = _CODEGEN.magic_tuple()

# Kernels allocate nothing and never raise: an exception would skip the restoring of the floating-point mode.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "boundscheck": False}
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
kernel = njit(**_INTERNAL)
inlined = njit(forceinline=True, **_INTERNAL)
# Numba optimises a function's callees again at each level above it, so large kernels are kept few levels deep.
spliced = njit(inline="always", **_INTERNAL)
reassociated = njit(fastmath={"reassoc"}, **_INTERNAL)

_libraries: dict[str, Any] = {}  # machine code lives as long as its library

if hasattr(os, "register_at_fork"):  # a child forked while another thread compiles would inherit a lock held for ever
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _cached(name: str, build: Callable[[], Any], dump: Callable[[Any], Any], restore: Callable[[Any], Any]) -> Any:
    key = (name, TRIPLE, PROCESSOR, FEATURES)
    stored = cache.read(key)
    if stored is not None:
        return restore(stored)
    built = build()
    cache.write(key, dump(built))
    return built


def compile_module(name: str, emit: Callable[[ir.Module], object], *, keep: bool = False) -> int:
    """Return the address of the function `name`, which `emit` adds to a module. `keep` caches it on disk."""

    def build() -> Any:
        library = _CODEGEN.create_library(name)
        library.enable_object_caching()
        module = library.create_ir_module(name)
        emit(module)
        library.add_ir_module(module)
        # That ran LLVM's function passes. Its vectorisers add only time here, and one of them aborts on two lanes.
        library._optimize_final_module = lambda: None
        library.finalize()
        return library

    with _lock:
        if not keep:
            _libraries[name] = build()
        elif name not in _libraries:
            _libraries[name] = _cached(name, build, lambda built: built.serialize_using_object_code(), _load_library)
        address: int = _libraries[name].get_pointer_to_function(name)
        binding.add_symbol(name, address)
    return address


_load_library = _CODEGEN.unserialize_library


def compile_entry(name: str, function: Callable[..., Any], signature: Any, **options: bool) -> Any:
    """Compile a kernel that Python calls, or load it from disk. `name` must differ between variants of a function."""
    function.__qualname__ = name
    dispatcher = njit(**{**_OPTIONS, **options})(function)

    def build() -> None:
        dispatcher.compile(signature)

    def restore(stored: Any) -> None:
        dispatcher.add_overload(CompileResult._rebuild(dispatcher.targetctx, *stored))

    with _lock:
        _cached(name, build, lambda _: dispatcher.overloads[signature.args]._reduce(), restore)
        dispatcher.disable_compile()
    return dispatcher


def entry_point(entry: Any) -> Any:
    """An entry without its dispatcher, which would check the types of the arguments."""
    (result,) = entry.overloads.values()
    return result.entry_point


def address_of(entry: Any) -> int:
    """Where other compiled code calls an entry, by the C convention."""
    (result,) = entry.overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))
