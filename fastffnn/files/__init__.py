"""Networks as `.npz` files and as the bytes of one. docs/file-format.md describes the format."""

import io
import math
import os
from typing import BinaryIO

from .. import checks
from ..checkpoint import Checkpoint
from . import archive, schema
from .atomic import replacing
from .limits import Budget, Refusal


def save(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
    try:
        header, arrays = schema.encode(checkpoint)
        schema.check_values(schema.decode(header, arrays, Budget(math.inf)))
    except ValueError as error:
        raise ValueError(f"this network cannot be saved, because it could not be loaded again: {error}") from error
    with replacing(path) as file:
        archive.write(file, header, arrays)


def load(path: str | os.PathLike[str], max_bytes: int) -> Checkpoint:
    budget, name = Budget(checks.whole_number("max_bytes", max_bytes)), os.fspath(path)
    with open(name, "rb") as file, archive.explaining(repr(name)):
        checkpoint = _read(file, budget)
        schema.check_values(checkpoint)
    return checkpoint


def to_bytes(checkpoint: Checkpoint) -> bytes:
    """Like a copy, and unlike a file, a pickle carries whatever numbers the network holds."""
    buffer = io.BytesIO()
    archive.write(buffer, *schema.encode(checkpoint))
    return buffer.getvalue()


def from_bytes(content: bytes) -> Checkpoint:
    with archive.explaining("the pickled network"):
        return _read(io.BytesIO(content), Budget(math.inf))


def _read(file: BinaryIO, budget: Budget) -> Checkpoint:
    with archive.opened(file) as members:
        header = archive.read_header(members, budget)
        match header:
            case {"format": schema.FORMAT, "version": int(version)} if version > schema.VERSION:
                raise Refusal(
                    f"is in format version {version}, which is newer than this fastffnn reads ({schema.VERSION}); "
                    "upgrade fastffnn"
                )
            case {"format": schema.FORMAT}:
                return schema.decode(header, archive.read_layouts(members, header["arrays"]), budget)
        raise Refusal("is not a fastffnn file: its header names another format")
