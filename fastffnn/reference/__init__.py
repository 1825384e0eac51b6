"""fastffnn in plain NumPy: the same interface and, to rounding, the same results. Start reading at `backprop.py`."""

from ..architecture import Architecture
from ..engine import Engine
from ..gradient_check import check_gradient
from ..history import History
from ..model import Model
from ..optimizers import LBFGS, SGD, Adam
from .engine import ReferenceEngine

__all__ = ["LBFGS", "SGD", "Adam", "History", "Network", "check_gradient", "load"]


class Network(Model):
    __doc__ = Model.__doc__
    __slots__ = ()

    @staticmethod
    def _new_engine(architecture: Architecture) -> Engine:
        return ReferenceEngine(architecture)


load = Network.load
