"""Everything that a network is, in a form that depends on neither the engine nor the processor."""

from typing import NamedTuple

import numpy as np

from .architecture import Architecture
from .form import Form
from .training import Life


class Checkpoint(NamedTuple):
    architecture: Architecture
    form: Form
    life: Life
    steps: int
    state: np.ndarray  # (3, parameter_count): parameters and both moments, each in the order of `parameters`
