"""The `.npz` container: a JSON header and 1-D arrays, read without believing any size that it states."""

import errno
import io
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from .limits import BYTES_PER_HEADER_BYTE, Budget, Refusal

_HEADER = "header"
_ZIP_SIGNATURE = b"PK\x03\x04"
_MAX_DIRECTORY_BYTES = 1 << 16
_MAX_NESTING = 16
_MAX_NPY_HEADER_BYTES = 512
# NumPy's own parser takes any Python literal, and any dtype.
_NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00(?P<length>..)(?P<text>"
    rb"\{'descr': '(?P<dtype>[<>|][biufSU][1-9]\d{0,7})', 'fortran_order': False, 'shape': \((?P<size>\d+),\), \} *\n)",
    re.DOTALL,
)
# What zipfile, json and the constructors' checks raise on bad data.
_DAMAGE = (ValueError, TypeError, OverflowError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error)


def write(file: BinaryIO, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    members = {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    little: dict[str, Any] = {name: a.astype(a.dtype.newbyteorder("<"), copy=False) for name, a in members.items()}
    np.savez(file, **little)


@contextmanager
def explaining(source: str) -> Iterator[None]:
    """Turn whatever is wrong with a file's content into one kind of error."""
    try:
        yield
    except Refusal as refusal:
        raise ValueError(f"{source} {refusal}") from None
    except KeyError as error:
        raise ValueError(f"{source} is damaged: it lacks {error}") from None
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # that one is a seek to a false offset
            raise
        raise ValueError(f"{source} is damaged: {str(error)[:300] or 'an array ends early'}") from None


class _DirectoryGuard:
    """zipfile makes an object of every entry, so a directory of millions has to be stopped as it is read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.is_active = file, True

    def read(self, size: int = -1) -> bytes:
        if self.is_active and size > _MAX_DIRECTORY_BYTES:
            raise Refusal("is not a fastffnn file: it is an archive of too many members")
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def opened(file: BinaryIO) -> zipfile.ZipFile:
    if not _ZIP_SIGNATURE.startswith(file.read(len(_ZIP_SIGNATURE))):
        raise Refusal("is not a fastffnn file: it is no .npz archive")
    length = file.seek(0, io.SEEK_END)
    if not zipfile.is_zipfile(file):
        raise Refusal(f"is truncated: it ends after {length:,} bytes, without the archive's directory")
    guard: Any = _DirectoryGuard(file)
    members = zipfile.ZipFile(guard)
    guard.is_active = False
    if f"{_HEADER}.npy" not in members.namelist():
        raise Refusal("is not a fastffnn file: it is an archive without a header")
    if sum(member.compress_size for member in members.infolist()) > length:
        raise ValueError("its members claim more bytes than it has")
    return members


class StoredArray:
    """An array's shape and dtype, checked against its member's size. `np.asarray` reads the values."""

    def __init__(self, members: zipfile.ZipFile, name: str) -> None:
        self._members, self._member = members, members.getinfo(f"{name}.npy")
        # zipfile expands the other methods without any bound.
        if self._member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed by an unsupported method")
        with members.open(self._member) as stream:
            match = _NPY_HEADER.match(stream.read(_MAX_NPY_HEADER_BYTES))
        if not match or int.from_bytes(match["length"], "little") != len(match["text"]):
            raise ValueError(f"{name} is not a 1-D array of numbers or text")
        self._start, self.shape, self.dtype = match.end(), (int(match["size"]),), np.dtype(match["dtype"].decode())
        self.nbytes = self.shape[0] * self.dtype.itemsize
        is_stored = self._member.compress_type == zipfile.ZIP_STORED
        size = self._member.file_size
        if self._start + self.nbytes != size or (is_stored and size != self._member.compress_size):
            raise ValueError(f"{name} claims {self.nbytes:,} bytes, which is not the size of its member")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self._members.open(self._member) as stream:  # reading to the end verifies the checksum
            values = np.lib.format.read_array(stream, allow_pickle=False)
        return values.astype(dtype or values.dtype.newbyteorder("="), copy=False)


def read_header(members: zipfile.ZipFile, budget: Budget) -> Any:
    stored = StoredArray(members, _HEADER)
    if stored.dtype != np.uint8:
        raise Refusal("is not a fastffnn file: its header holds something else")
    budget.spend(stored.nbytes * BYTES_PER_HEADER_BYTE, "its header")
    text = np.asarray(stored).tobytes()
    # The JSON parser recurses, and overflows the stack in a program that has raised the recursion limit.
    if _nesting(text) > _MAX_NESTING:
        raise ValueError("its header is nested too deeply")
    return json.loads(text.decode())


def _nesting(text: bytes) -> int:
    codes = np.frombuffer(text.replace(rb"\\", b"").replace(rb"\"", b""), np.uint8)
    unquoted = codes[~np.logical_xor.accumulate(codes == ord('"'))]
    changes = np.isin(unquoted, list(b"[{")).astype(np.int8) - np.isin(unquoted, list(b"]}"))
    return int(changes.cumsum().max(initial=0))


def read_layouts(members: zipfile.ZipFile, names: list[str]) -> dict[str, StoredArray]:
    if sorted(members.namelist()) != sorted(f"{name}.npy" for name in (_HEADER, *names)):
        raise ValueError(f"its header lists the arrays {names}, but it holds {members.namelist()}")
    return {name: StoredArray(members, name) for name in names}
