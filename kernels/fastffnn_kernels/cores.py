"""How many threads this process may use, and starting Numba's without disturbing anyone else's."""

import contextlib
import ctypes
import math
import os
from functools import cache
from pathlib import Path

import numba

_FORKED_WITHOUT_EXEC = 0x40  # in the flags of /proc/self/stat
# Read once, as OpenMP does: a Dask cluster sets it to 1 for its workers, and leaves it so in the process that made it.
_OMP_SETTING = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def quota(root: Path = Path("/")) -> float:
    """The CPU limit of the process's container, in cores: the lowest in its control group and those above it."""
    limits = [math.inf]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (
            root / "sys/fs/cgroup" / controllers / str(path).lstrip("/") for path in (group, *Path(group).parents)
        ):
            text = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
            if (fields := text.split()) and fields[0].isdigit():
                limits.append(int(fields[0]) / int(fields[1]))
    return min(limits)


def _openmp() -> ctypes.CDLL | None:
    with contextlib.suppress(ImportError):
        from numba.np.ufunc import omppool

        library = ctypes.CDLL(omppool.__file__)
        return library if hasattr(library, "omp_get_max_threads") else None
    return None


_OPENMP = _openmp()  # loaded early, so that threadpoolctl can find and limit it
# Threads do not survive a fork, and a child that asks OpenMP for them dies or hangs.
_stat = _read(Path("/proc/self/stat")).rpartition(")")[2].split()
_is_forked = [bool(_stat and int(_stat[6]) & _FORKED_WITHOUT_EXEC)]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _is_forked.append(True))


@cache
def _fixed_limit() -> int:
    setting = int(_OMP_SETTING) if _OMP_SETTING.isdigit() else 0
    return max(1, math.ceil(min(quota(), numba.config.NUMBA_NUM_THREADS, setting or math.inf)))


def available() -> int:
    if _is_forked[-1]:
        return 1
    limit = _fixed_limit()
    if hasattr(os, "sched_getaffinity"):
        limit = min(limit, len(os.sched_getaffinity(0)))
    return min(limit, _OPENMP.omp_get_max_threads()) if _OPENMP else limit


def start_threading_layer() -> None:
    """Starting it fixes multiprocessing's start method and resets OpenMP's thread count, so both are put back."""
    import multiprocessing

    start_method = multiprocessing.get_start_method(allow_none=True)
    openmp_threads = _OPENMP and _OPENMP.omp_get_max_threads()
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    if _OPENMP:
        _OPENMP.omp_set_num_threads(openmp_threads)
