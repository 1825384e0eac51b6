"""What the processor offers, as data. No instruction set has kernels of its own."""

from .native import FEATURES, TRIPLE

_features = FEATURES.split(",")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
IS_X86 = TRIPLE.startswith("x86_64")
HAS_AVX512 = "+avx512f" in _features
HAS_FMA = IS_ARM or "+fma" in _features
HAS_HALF_FLOATS = IS_ARM or "+f16c" in _features
VECTOR_BYTES = 64 if HAS_AVX512 else 32 if "+avx" in _features else 16
REGISTERS = 32 if HAS_AVX512 or IS_ARM else 16
CACHE_LINE = 64


def lanes(itemsize: int) -> int:
    return VECTOR_BYTES // itemsize
