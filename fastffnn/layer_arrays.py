"""The lists `Network.weights` and `Network.biases`, whose items are the network's own memory."""

from typing import Any, NoReturn

import numpy as np

from .rows import as_numbers


def checked_values(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A finite copy of the right shape and dtype."""
    array = as_numbers(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    with np.errstate(over="ignore"):
        array = array.astype(dtype)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite {dtype} numbers, got NaN, infinity or a value too large")
    return array


class LayerArrays(list[np.ndarray]):
    """Assigning an item copies the values into the network. The length and order are fixed."""

    def __init__(self, name: str, views: list[np.ndarray]) -> None:
        # Views of the views: a user who reshapes or locks one must not change the engine's own.
        super().__init__(view[...] for view in views)
        self._name = name

    def __setitem__(self, index: Any, value: Any) -> None:
        chosen = range(len(self))[index]
        if isinstance(chosen, range) and not np.iterable(value):
            raise TypeError(f"{self._name} must be a list of arrays, one per layer, got {type(value).__name__}")
        layers, values = (chosen, list(value)) if isinstance(chosen, range) else ([chosen], [value])
        if len(values) != len(layers):
            raise ValueError(f"{self._name} must have {len(layers)} arrays, one per layer, got {len(values)}")
        checked = [
            checked_values(f"{self._name}[{layer}]", given, self[layer].shape, self[layer].dtype)
            for layer, given in zip(layers, values, strict=True)
        ]
        for layer, array in zip(layers, checked, strict=True):
            self[layer][...] = array

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self._name} has one array per layer; assign to its items instead")

    append = extend = insert = pop = remove = clear = reverse = sort = __delitem__ = __iadd__ = __imul__ = _refuse
