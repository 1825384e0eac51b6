"""The network on the compiled engine."""

from .architecture import Architecture
from .engine import Engine
from .model import Model


class Network(Model):
    __doc__ = Model.__doc__
    __slots__ = ()

    @staticmethod
    def _new_engine(architecture: Architecture) -> Engine:
        from .compiled import CompiledEngine  # not sooner: the reference must work without importing Numba

        return CompiledEngine(architecture)


load = Network.load
