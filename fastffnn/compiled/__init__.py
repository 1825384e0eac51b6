"""The engine on the Numba kernels."""

from .engine import CompiledEngine

__all__ = ["CompiledEngine"]
