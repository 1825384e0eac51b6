"""From Python functions and LLVM modules to machine code. Every private name of Numba that we use is in this file."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import njit
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from . import cache

_CODEGEN = cpu_target.target_context.codegen()
# Numba's view of the processor, not the host's, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are honoured.
TRIPLE, PROCESSOR, FEATURES = _CODEGEN.magic_tuple()
compiler_lock = global_compiler_lock

# Kernels allocate nothing and never raise: an exception would skip the restoring of the floating-point mode.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "boundscheck": False}
kernel = njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
reassociated = njit(no_cpython_wrapper=True, fastmath={"reassoc"}, **_OPTIONS)

_libraries = []  # machine code lives as long as its library


def _cached(name: str, build: Callable[[], Any], dump: Callable[[Any], Any], restore: Callable[[Any], Any]) -> Any:
    key = (name, TRIPLE, PROCESSOR, FEATURES)
    with compiler_lock:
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
        library.finalize()
        return library

    with compiler_lock:
        if keep:
            library = _cached(
                name, build, lambda built: built.serialize_using_object_code(), _CODEGEN.unserialize_library
            )
        else:
            library = build()
        _libraries.append(library)
        address: int = library.get_pointer_to_function(name)
        binding.add_symbol(name, address)
    return address
