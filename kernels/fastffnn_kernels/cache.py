"""Compiled code on disk: one self-checking file per kernel, so there is no shared index to corrupt."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs

_DIGEST_SIZE = hashlib.sha256().digest_size


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """Everything but the processor that the machine code depends on."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    return hashlib.sha256(sources).hexdigest(), versions, repr(numba.config.OPT)


def _path(key: tuple[str, ...]) -> Path:
    folder = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir(), "fastffnn")
    return folder / f"{key[0]}-{hashlib.sha256(repr((key, _toolchain())).encode()).hexdigest()[:24]}"


def read(key: tuple[str, ...]) -> Any:
    """Return what was written under `key`, or None if it is absent or damaged."""
    try:
        content = _path(key).read_bytes()
    except OSError:
        return None
    digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == digest else None


def write(key: tuple[str, ...], value: object) -> None:
    """Store `value` atomically. With nowhere to write, the next process compiles again."""
    path, payload = _path(key), numba.core.serialize.dumps(value)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            os.replace(draft, path)
