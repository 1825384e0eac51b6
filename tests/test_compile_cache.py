"""The compile cache never serves wrong code, and never stops a program."""

import os
import shutil
from pathlib import Path

import numba
import platformdirs
import pytest

import fastffnn_kernels
from fastffnn_kernels import cache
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


def test_a_process_that_outlives_an_upgrade_stores_nothing_for_the_new_release(tmp_path):
    shutil.copytree(Path(fastffnn_kernels.__file__).parent, tmp_path / "fastffnn_kernels")
    upgrade = "import fastffnn_kernels.launch\nopen('fastffnn_kernels/tiles.py', 'a').write('# a new release')\n"
    run(upgrade + SMALL, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache")
    assert compiled_and_result(tmp_path)[0] == 2


@pytest.mark.parametrize("raises", [False, True])
def test_no_home_folder(tmp_path, monkeypatch, raises):
    def user_cache_dir():
        if raises:
            raise RuntimeError("could not determine the home directory")
        return "~/.cache"

    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(platformdirs, "user_cache_dir", user_cache_dir)
    monkeypatch.chdir(tmp_path)
    cache.write(("kernel",), 1)
    assert cache.read(("kernel",)) is None
    assert not list(tmp_path.iterdir())


def test_files_that_nothing_has_used_for_long_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for name in "used", "unused":
        cache.write((name,), name)
    (tmp_path / "fastffnn/notes.txt").touch()
    for path in (tmp_path / "fastffnn").iterdir():
        os.utime(path, (0, 0))
    cache.read(("used",))
    cache.write(("new",), "new")
    assert [cache.read((name,)) for name in ("used", "unused", "new")] == ["used", None, "new"]
    assert (tmp_path / "fastffnn/notes.txt").exists()
