"""Compiled code on disk: one self-checking file per kernel, so there is no shared index to corrupt."""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs

_DIGEST_SIZE = hashlib.sha256().digest_size
_KEY_DIGITS = 24
_UNUSED_SECONDS = 30 * 24 * 3600  # other releases may share the folder, so only disuse shows that a file is stale


def _toolchain() -> tuple[object, ...]:
    """Everything but the processor that the machine code depends on."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    return hashlib.sha256(sources).hexdigest(), versions, repr(numba.config.OPT)


# Read with the sources themselves: after an upgrade, a running process must not store old code under the new key.
_TOOLCHAIN = _toolchain()


def _folder() -> Path:
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, "fastffnn")
    with contextlib.suppress(RuntimeError):  # with no home, platformdirs raises, or in older versions leaves the "~"
        if (folder := Path(platformdirs.user_cache_dir(), "fastffnn")).is_absolute():
            return folder
    raise FileNotFoundError("there is no home folder")


def _path(key: tuple[str, ...]) -> Path:
    return _folder() / f"{key[0]}-{hashlib.sha256(repr((key, _TOOLCHAIN)).encode()).hexdigest()[:_KEY_DIGITS]}"


def read(key: tuple[str, ...]) -> Any:
    """Return what was written under `key`, or None if it is absent or damaged."""
    try:
        path = _path(key)
        content = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # marks it as in use
    digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == digest else None


def write(key: tuple[str, ...], value: object) -> None:
    """Store `value` atomically. With nowhere to write, the next process compiles again."""
    payload = numba.core.serialize.dumps(value)
    with contextlib.suppress(OSError):
        path = _path(key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _delete_unused(path.parent)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            os.replace(draft, path)


def _delete_unused(folder: Path) -> None:
    for path in folder.glob("*-" + "[0-9a-f]" * _KEY_DIGITS):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()
