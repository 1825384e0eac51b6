"""Replace a file whole or not at all."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is complete and on the disk."""
    target = os.path.realpath(os.fsdecode(path))  # a symbolic link stays one
    permissions = _permissions(target)
    temporary = os.path.join(os.path.dirname(target), f".fastffnn-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:  # tempfile would ignore the umask
            if permissions is not None:
                os.chmod(temporary, permissions)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = os.fspath(path)
        raise


def _permissions(target: str) -> int | None:
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):  # renaming over a device or a pipe would destroy it
        kind = IsADirectoryError if stat.S_ISDIR(mode) else ValueError
        raise kind(f"path must name a regular file, got {target!r}")
    return stat.S_IMODE(mode)
