"""Saving, loading and pickling: round trips, atomic writes, and files that must be refused."""

import copy
import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastffnn import LBFGS, SGD, Adam, reference

FIXTURES = Path(__file__).with_name("fixtures")
REGRESSOR, CLASSIFIER = FIXTURES / "version_1_regressor.npz", FIXTURES / "version_1_classifier.npz"
X = np.random.default_rng(0).normal(size=(24, 3))
Y = X[:, :2] ** 2
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "network.model"


def reloaded(net, path, module=None):
    net.save(path)
    return (module.Network if module else type(net)).load(path)


def python(*arguments, timeout=120, **environment):
    return subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | environment, timeout=timeout)


@pytest.mark.parametrize(
    ("settings", "optimizer"),
    [
        ({"l2": 0.01}, SGD(0.01, momentum=0.9, nesterov=True)),
        ({"dropout": 0.3, "standardize": True}, Adam(0.01, weight_decay=0.1)),
        ({"activation": lambda z: z + np.sin(z) ** 2, "loss": lambda p, y: np.log(np.cosh(p - y))}, Adam()),
    ],
    ids=["momentum", "dropout", "functions"],
)
def test_twins_go_on_training_bit_for_bit(ffnn, dtype, path, settings, optimizer):
    net = ffnn.Network([3, 17, 5, 2], dtype=dtype, **settings, seed=0)
    net.fit(X, Y, epochs=2, batch_size=7, optimizer=optimizer)
    twins = [reloaded(net, path), pickle.loads(pickle.dumps(net)), copy.copy(net), copy.deepcopy(net)]
    losses = net.fit(X, Y, epochs=2, batch_size=7).loss
    for twin in twins:
        assert (type(twin), repr(twin)) == (type(net), repr(net))
        assert twin.fit(X, Y, epochs=2, batch_size=7).loss == losses
        np.testing.assert_array_equal(twin.predict(X), net.predict(X), strict=True)
        assert pickle.dumps(twin) == pickle.dumps(net)


@pytest.mark.parametrize("optimizer", [None, SGD(), LBFGS()], ids=["untrained", "sgd", "lbfgs"])
def test_each_class_rewrites_the_others_files_unchanged(ffnn, path, optimizer):
    net = ffnn.Network([3, 17, 2], seed=0)
    if optimizer:
        net.fit(X, Y, epochs=1, optimizer=optimizer)
    other = reloaded(net, path, reference)
    content = path.read_bytes()
    np.testing.assert_array_equal(reloaded(other, path, ffnn).parameters, net.parameters, strict=True)
    assert path.read_bytes() == content
    assert os.listdir(path.parent) == [path.name]
    with np.load(path, allow_pickle=False) as archive:
        assert archive.files == ["header", "parameters"]
        assert json.loads(archive["header"].tobytes())["version"] == 1


@pytest.mark.parametrize("labels", [["größe", "b"], [b"a", b"\xff"], [True, False], np.int8([-1, 1]), [2.5, 7.0]])
def test_classes_and_columns_keep_their_types(path, labels):
    net, frame = reference.Network([3, 1], output="sigmoid", seed=0), pd.DataFrame(X, columns=[1, "1", '"[' * 40])
    net.fit(frame, np.tile(labels, 12), epochs=1)
    twin = reloaded(net, path)
    np.testing.assert_array_equal(twin.classes, net.classes, strict=True)
    np.testing.assert_array_equal(twin.predict(frame.iloc[:, ::-1]), net.predict(X), strict=True)


def test_a_schedule_is_asked_for_again_and_the_moments_stay(ffnn, path):
    net, optimizer = ffnn.Network([3, 4, 2], seed=0), Adam(lambda epoch: 0.1 / (1 + epoch))
    net.fit(X, Y, epochs=2, optimizer=optimizer)
    twins = [reloaded(reloaded(net, path), path), pickle.loads(pickle.dumps(net))]
    net.fit(X, Y, epochs=2)
    for twin in twins:
        with pytest.raises(ValueError, match="optimizer must be given again"):
            twin.fit(X, Y, epochs=2)
        twin.fit(X, Y, epochs=2, optimizer=optimizer)
        np.testing.assert_array_equal(twin.parameters, net.parameters)


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*.npz")), ids=lambda file: file.stem)
def test_files_of_every_version_still_mean_the_same(ffnn, file):
    net, expected = ffnn.load(file), json.loads(file.with_suffix(".json").read_text())
    frame = pd.DataFrame(expected["X"], columns=expected["columns"]).iloc[:, ::-1]
    tolerance = 100 * np.finfo(net.dtype).eps
    np.testing.assert_allclose(net.predict(frame), expected["predictions"], rtol=tolerance)
    net.fit(frame, expected["y"], epochs=2, batch_size=5)
    np.testing.assert_allclose(net.parameters, expected["parameters_after_two_more_epochs"], rtol=0, atol=tolerance)


def test_a_file_from_another_vector_width_opens(ffnn, path):
    program = f"import sys, {ffnn.__name__} as ffnn; ffnn.Network([3, 17, 5], seed=0).save(sys.argv[1])"
    python("-c", program, path, NUMBA_CPU_NAME="generic").check_returncode()
    np.testing.assert_array_equal(ffnn.load(path).predict(X), ffnn.Network([3, 17, 5], seed=0).predict(X))


def test_files_need_no_numba():
    program = "import sys, fastffnn.reference as r; r.load(sys.argv[1]); assert 'numba' not in sys.modules"
    python("-c", program, REGRESSOR).check_returncode()


@pytest.mark.parametrize("step", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=["full", "interrupt"])
def test_a_failed_save_leaves_the_old_file_and_no_litter(path, monkeypatch, step, failure):
    def fail(*_, **__):
        raise failure

    path.write_bytes(b"old")
    with monkeypatch.context() as patch, pytest.raises(type(failure)):
        patch.setattr(step, fail)
        reference.Network([3, 2]).save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", [path.name])


@posix_only
def test_a_kill_in_mid_save_leaves_the_old_file(path):
    path.write_bytes(b"old")
    program = """import os, signal, sys, numpy, fastffnn.reference
def write_and_die(file, *_, **__):
    file.write(bytes(1 << 20))
    os.kill(os.getpid(), signal.SIGKILL)
numpy.lib.format.write_array = write_and_die
fastffnn.reference.Network([3, 2]).save(sys.argv[1])"""
    assert python("-c", program, path).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"


@posix_only
def test_permissions_and_links_are_kept(path):
    net, link, ordinary = reference.Network([3, 2]), path.with_name("link"), path.with_name("ordinary")
    ordinary.touch()
    net.save(path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path.name)
    reference.Network([4, 2]).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, reference.load(path).sizes) == (True, 0o640, (4, 2))


@posix_only
def test_paths_that_are_no_file(path):
    net = reference.Network([3, 2])
    with pytest.raises(FileNotFoundError):
        reference.load(path)
    with pytest.raises(FileNotFoundError, match="inner"):
        net.save(path / "inner")
    with pytest.raises(IsADirectoryError):
        net.save(path.parent)
    os.mkfifo(path)
    with pytest.raises(ValueError, match="regular file"):
        net.save(path)


def test_what_would_not_load_is_not_saved(ffnn, path):
    net = ffnn.Network([3, 2])
    net.weights[0][0, 0] = np.nan
    with pytest.raises(ValueError, match=r"cannot be saved.*parameters must be finite"):
        net.save(path)
    assert not os.listdir(path.parent)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net)).parameters, net.parameters)


def test_a_network_over_the_limit_saves_and_says_how_to_load_it(path):
    net = reference.Network([1] * 17_000)
    with pytest.raises(ValueError, match="raise max_bytes"):
        reloaded(net, path)
    assert reference.Network.load(path, max_bytes=1 << 31).sizes == net.sizes


def rewrite(path, changes, source=REGRESSOR):
    """A copy with other header fields and arrays. Bytes are the header's whole text; a function maps an array."""
    with np.load(source) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    for name, value in changes.items():
        (arrays if name in arrays else header)[name] = value(arrays[name]) if callable(value) else value
    arrays["header"] = np.frombuffer(changes.get("header", json.dumps(header).encode()), np.uint8)
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def assert_refused(path, message, **limit):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            reference.Network.load(path, **limit)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_a_compressed_big_endian_file_with_object_classes_opens(path):
    swapped = dict.fromkeys(["parameters", "classes", "input_mean"], lambda a: a.astype(a.dtype.newbyteorder(">")))
    rewrite(path, swapped | {"object_classes": True}, CLASSIFIER)
    net = reloaded(reference.load(path), path)
    np.testing.assert_array_equal(net.predict(X), reference.load(CLASSIFIER).predict(X), strict=True)
    np.testing.assert_array_equal(net.classes, np.array(["no", "yes"], object), strict=True)


def test_truncated_flipped_and_foreign_files(path):
    content = REGRESSOR.read_bytes()
    for length in 0, 2, 100, len(content) // 2, len(content) - 1:
        path.write_bytes(content[:length])
        assert_refused(path, "is truncated")
    path.write_bytes(content.replace(b'"epochs": 3', b'"epochs": 4'))
    assert_refused(path, "is damaged.*CRC")
    path.write_bytes(pickle.dumps(X))
    assert_refused(path, "is not a fastffnn file")
    for count in 1, 2000:
        with zipfile.ZipFile(path, "w") as archive:
            for number in range(count):
                archive.writestr(str(number), b"")
        assert_refused(path, "is not a fastffnn file.*" + ("too many" if count > 1 else "without a header"))


LONG_FUNCTION = [["variable", "z"], *(["sin", i] for i in range(1999))]
REFUSALS = [
    ({"format": "other"}, "is not a fastffnn file"),
    ({"version": 2, "sizes": None}, "newer"),
    ({"version": "1"}, "damaged: version"),
    ({"header": b"{"}, "damaged"),
    ({"header": b"[" * 100_000}, "damaged.*nested"),
    ({"header": b" " * (9 << 20)}, "its header.*max_bytes"),
    ({"sizes": [3, 10**9, 10**9, 2]}, "damaged: parameters must have shape"),
    ({"sizes": [1] * 20_001, "activations": ["relu"] * 20_000}, "its layers.*max_bytes"),
    ({"functions": [LONG_FUNCTION] * 9}, "its functions.*max_bytes"),
    ({"functions": [[["variable", "z"], ["eval", 0]]]}, "damaged: node 1"),
    ({"activations": ["tanh", 5, "identity"]}, "damaged: activation"),
    ({"l2": float("nan")}, "damaged: l2"),
    ({"dtype": "float32"}, "damaged: parameters must have dtype"),
    ({"optimizer": {"kind": "SGD"}}, "damaged: it lacks 'learning_rate'"),
    ({"steps": 2**64}, "damaged: steps"),
    ({"columns": ["a"]}, "damaged: columns"),
    ({"flat_targets": True}, "damaged: flat_targets"),
    ({"standardize": False}, "damaged.*does not belong"),
    ({"arrays": ["parameters"]}, "damaged: its header lists"),
    ({"parameters": lambda a: a.astype(object)}, "damaged: parameters is not"),
    ({"parameters": lambda a: a * np.inf}, "damaged: parameters must be finite"),
    ({"second_moment": np.negative}, "damaged: second_moment"),
    ({"input_scale": np.zeros_like}, "damaged.*scales"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_bad_content_is_refused_in_little_memory(path, changes, message):
    rewrite(path, changes)
    assert_refused(path, message)


def test_padding_counts_against_the_limit(path):
    reference.Network([1_000_000, 1]).save(path)
    assert_refused(path, "its parameters.*raise max_bytes", max_bytes=100 << 20)


def test_an_array_that_lies_about_its_length(path):
    with zipfile.ZipFile(REGRESSOR) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b"(54,), }" + b" " * 10, b"(540000000000,), }"))
    assert_refused(path, "damaged: parameters claims")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a working RLIMIT_AS")
def test_fuzzed_files_load_or_are_refused(path):
    count = int(os.environ.get("FASTFFNN_FUZZ_COUNT", 500))
    python(FIXTURES / "fuzz_loader.py", path, count, timeout=60 + count / 20).check_returncode()
