"""From a checkpoint to a JSON header and named arrays, and back."""

import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_args

import numpy as np

from fastffnn_kernels.expression import Expression, from_json, to_json

from .. import checks
from ..architecture import Architecture, Rule
from ..checkpoint import Checkpoint
from ..form import Form, Scaling
from ..optimizers import Optimizer, unsaved_schedule
from ..training import Life
from . import limits
from .archive import StoredArray

FORMAT, VERSION = "fastffnn", 1
_STATE = ("parameters", "first_moment", "second_moment")
_OPTIMIZERS = {kind.__name__: kind for kind in get_args(Optimizer)}
_COUNT_BITS = 62  # kernels go on counting in int64
_KEY_BITS = 63

Header = dict[str, Any]
Arrays = Mapping[str, np.ndarray | StoredArray]


def encode(checkpoint: Checkpoint) -> tuple[Header, dict[str, np.ndarray]]:
    architecture, form, life, steps, state = checkpoint
    arrays = {
        name: row for name, row in zip(_STATE, state, strict=True) if name == _STATE[0] or row.view(np.uint8).any()
    }
    for side, scaling in ("input", form.input_scaling), ("target", form.target_scaling):
        if scaling:
            arrays[f"{side}_mean"], arrays[f"{side}_scale"] = scaling
    object_classes = False
    if form.classes is not None:
        object_classes = form.classes.dtype.hasobject  # which NumPy would pickle
        arrays["classes"] = np.array(form.classes.tolist()) if object_classes else form.classes
    functions: dict[Expression, int] = {}
    activations = [
        rule if isinstance(rule, str) else functions.setdefault(rule, len(functions))
        for rule in architecture.activations
    ]
    header = {
        "format": FORMAT,
        "version": VERSION,
        "sizes": list(architecture.sizes),
        "activations": activations,
        "functions": [to_json(function) for function in functions],
        "loss": architecture.loss if isinstance(architecture.loss, str) else to_json(architecture.loss),
        "l2": architecture.l2,
        "dropout": list(architecture.dropout),
        "standardize": architecture.standardize,
        "dtype": architecture.dtype.name,
        "recorded": form.recorded,
        "columns": None if form.columns is None else list(form.columns),
        "target_columns": None if form.target_columns is None else list(form.target_columns),
        "flat_targets": bool(form.flat_targets),
        "object_classes": object_classes,
        "optimizer": _encode_optimizer(life.optimizer),
        "steps": int(steps),
        "epochs": life.epochs,
        "key": life.key,
        "arrays": list(arrays),
    }
    return header, arrays


def _encode_optimizer(optimizer: Optimizer | None) -> Header | None:
    for name, kind in _OPTIMIZERS.items():
        if isinstance(optimizer, kind):
            settings = {field.name: getattr(optimizer, field.name) for field in fields(kind)}
            return {"kind": name} | {key: None if callable(value) else value for key, value in settings.items()}
    return None


def decode(header: Header, arrays: Arrays, budget: limits.Budget) -> Checkpoint:
    """No array is read until all of them agree with the header and fit in the budget."""
    checks.whole_number("version", header["version"])
    architecture = _architecture(header, budget)
    life = Life(_count(header, "key", _KEY_BITS), _count(header, "epochs"), _optimizer(header["optimizer"]))
    steps = _count(header, "steps")
    _check_layouts(architecture, arrays)
    budget.spend(limits.state_bytes(architecture), "its parameters")
    budget.spend(sum(arrays[name].nbytes for name in arrays if name not in _STATE), "its classes and scalings")
    form = _form(header, architecture, arrays)
    state = np.zeros((len(_STATE), architecture.parameter_count), architecture.dtype)
    for name, row in zip(_STATE, state, strict=True):
        if name in arrays:
            row[:] = np.asarray(arrays[name])
    return Checkpoint(architecture, form, life, steps, state)


def _list(header: Header, name: str) -> list[Any]:
    if not isinstance(header[name], list):
        raise ValueError(f"{name} must be a list, got {header[name]!r}")
    return header[name]


def _count(header: Header, name: str, bits: int = _COUNT_BITS) -> int:
    if checks.whole_number(name, header[name], 0) >> bits:
        raise ValueError(f"{name} must be below 2**{bits}, got {header[name]}")
    return header[name]


def _architecture(header: Header, budget: limits.Budget) -> Architecture:
    def activation(entry: Any) -> Rule:
        if type(entry) is int and 0 <= entry < len(functions):
            return functions[entry]
        return entry

    sizes, activations = _list(header, "sizes"), _list(header, "activations")
    budget.spend(len(activations) * limits.BYTES_PER_LAYER, "its layers")
    if len(sizes) != len(activations) + 1 or not activations:
        raise ValueError(f"it has {len(sizes)} sizes for {len(activations)} activations")
    graphs, loss = _list(header, "functions"), header["loss"]
    for nodes in graphs if isinstance(loss, str) else [*graphs, loss]:
        budget.spend(limits.BYTES_PER_FUNCTION + len(nodes) * limits.BYTES_PER_NODE, "its functions")
    functions = [from_json(nodes, ["z"]) for nodes in graphs]
    *hidden, output = map(activation, activations)
    loss = loss if isinstance(loss, str) else from_json(loss, ["p", "y"])
    dtype = {"float32": np.float32, "float64": np.float64}.get(header["dtype"])  # NumPy would parse any other text
    return Architecture.checked(
        sizes, hidden, output, loss, header["l2"], _list(header, "dropout"), header["standardize"], dtype
    )


def _optimizer(entry: Any) -> Optimizer | None:
    match entry:
        case None:
            return None
        case {"kind": str(name)} if name in _OPTIMIZERS:
            settings = {field.name: entry[field.name] for field in fields(_OPTIMIZERS[name])}
            if settings.get("learning_rate", 0) is None:
                settings["learning_rate"] = unsaved_schedule
            return _OPTIMIZERS[name](**settings)
    raise ValueError(f"optimizer must be one of {', '.join(_OPTIMIZERS)}, got {entry!r}")


def _check_layouts(architecture: Architecture, arrays: Arrays) -> None:
    # Each array that this network may have: its length, and its dtype if only one will do.
    allowed: dict[str, tuple[int, Any]] = dict.fromkeys(_STATE, (architecture.parameter_count, architecture.dtype))
    if architecture.class_count:
        allowed["classes"] = architecture.class_count, None
    if architecture.standardize:
        allowed |= dict.fromkeys(("input_mean", "input_scale"), (architecture.sizes[0], np.float64))
        if architecture.output_name == "identity":
            allowed |= dict.fromkeys(("target_mean", "target_scale"), (architecture.sizes[-1], np.float64))
    for name in _STATE[0], *arrays:
        if name not in allowed:
            raise ValueError(f"the array {name!r} does not belong to such a network")
        array, (length, dtype) = arrays[name], allowed[name]
        if array.shape != (length,):
            raise ValueError(f"{name} must have shape ({length},), got shape {array.shape}")
        if dtype is not None and array.dtype.newbyteorder("=") != dtype:
            raise ValueError(f"{name} must have dtype {np.dtype(dtype)}, got {array.dtype}")


def _form(header: Header, architecture: Architecture, arrays: Arrays) -> Form:
    inputs, outputs = architecture.sizes[0], architecture.sizes[-1]
    flat_targets = checks.flag("flat_targets", header["flat_targets"])
    if flat_targets and outputs > 1:
        raise ValueError(f"flat_targets needs one output, got {outputs}")
    as_objects = checks.flag("object_classes", header["object_classes"])
    return Form(
        checks.flag("recorded", header["recorded"]),
        _columns(header, "columns", inputs),
        _columns(header, "target_columns", outputs),
        _classes(np.asarray(arrays["classes"]), as_objects) if "classes" in arrays else None,
        flat_targets,
        _scaling(arrays, "input"),
        _scaling(arrays, "target"),
    )


def _columns(header: Header, name: str, count: int) -> tuple[Any, ...] | None:
    if header[name] is None:
        return None
    columns = tuple(_list(header, name))
    if len(columns) != count or not all(isinstance(column, str | int) for column in columns):
        raise ValueError(f"{name} must be {count} names, each text or a whole number")
    return columns


def _classes(classes: np.ndarray, as_objects: bool) -> np.ndarray:
    kind = classes.dtype.kind
    if kind not in "biufSU" or (kind == "U" and np.frombuffer(classes.tobytes(), np.uint32).max() > sys.maxunicode):
        raise ValueError("classes must be numbers or valid text")
    if len(np.unique(classes)) < len(classes) or (kind == "f" and not np.isfinite(classes).all()):
        raise ValueError("classes must be distinct and finite")
    return classes.astype(object) if as_objects else classes


def _scaling(arrays: Arrays, side: str) -> Scaling | None:
    names = [f"{side}_{part}" for part in Scaling._fields]
    return Scaling(*(np.asarray(arrays[name]) for name in names)) if arrays.keys() & names else None


def check_values(checkpoint: Checkpoint) -> None:
    for name, row in zip(_STATE, checkpoint.state, strict=True):
        if not np.isfinite(row).all():
            raise ValueError(f"{name} must be finite, got NaN or infinity")
    if checkpoint.state[-1].min() < 0:
        raise ValueError(f"{_STATE[-1]} must not be negative")
    for scaling in checkpoint.form.input_scaling, checkpoint.form.target_scaling:
        if scaling and not (np.isfinite(scaling).all() and scaling.scale.min() > 0):
            raise ValueError("means must be finite, and scales finite and above 0")
