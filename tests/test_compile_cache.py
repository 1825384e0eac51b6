"""The compile cache never serves wrong code, and never stops a program."""

import shutil
from pathlib import Path

import fastffnn_kernels
from programs import finish, run, start

# One small routine and one small kernel stand for all: they take the same road to the disk.
SMALL = """
from fastffnn_kernels import cache, launch, native
from fastffnn_kernels.vectors import function

written, write = [], cache.write
cache.write = lambda key, value: (written.append(key[0]), write(key, value))
def emit(module):
    with function(module, "nothing"):
        pass
assert native.compile_module("nothing", emit, keep=True)
rows, order = np.arange(9), np.zeros(9, np.int64)
launch.shuffler()(id(rows), id(order), 9, 1, 0, 1)
print(len(written), order.tolist())
"""


def compiled_and_result(folder, **environment):
    count, result = run(SMALL, folder, **{"NUMBA_CACHE_DIR": folder / "cache", **environment}).split(" ", 1)
    return int(count), result


def test_processes_that_start_together_leave_a_cache_that_serves_the_next(tmp_path):
    source = "print(train(1))"
    together = [start(source, tmp_path, f"p{i}.py", NUMBA_CACHE_DIR=tmp_path / "cache") for i in range(3)]
    results = set(map(finish, together))
    forbid = "new()\nfrom fastffnn_kernels import cache\ncache.write = None\n"
    assert results == {run(forbid + source, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache")}
    assert all(path.is_file() for path in (tmp_path / "cache/fastffnn").iterdir())


def test_damaged_files_are_replaced(tmp_path):
    count, result = compiled_and_result(tmp_path)
    assert count == 2
    first, second = (tmp_path / "cache/fastffnn").iterdir()
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(second.read_bytes()[:-200] + bytes(200))
    assert compiled_and_result(tmp_path) == (2, result)
    assert compiled_and_result(tmp_path) == (0, result)


def test_an_upgrade_or_another_processor_gets_its_own_code(tmp_path):
    _, result = compiled_and_result(tmp_path)
    assert compiled_and_result(tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=",") == (2, result)
    assert compiled_and_result(tmp_path) == (0, result)
    upgraded = shutil.copytree(Path(fastffnn_kernels.__file__).parent, tmp_path / "fastffnn_kernels")
    with (upgraded / "tiles.py").open("a") as file:  # not the file of either kernel
        file.write("# a new release\n")
    assert compiled_and_result(tmp_path) == (2, result)


def test_nowhere_to_write(tmp_path):
    (tmp_path / "cache").write_text("a file, so that not even root can make a folder here")
    assert compiled_and_result(tmp_path)[0] == 2
