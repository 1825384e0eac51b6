"""The compiled engine against the reference, on both sides of every tile, panel, block and slab boundary."""

import copy
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fastffnn
from fastffnn import SGD, Adam, reference
from fastffnn.compiled import running
from fastffnn_kernels import cuts, launch, native, rules

WIDTHS = [*range(1, 6), 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 80, 97, 127, 129, 257, 530]
BATCHES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 17, 63, 95, 96, 97, 127, 128, 129, 257, 1025]


def twins(sizes, **options):
    nets = [module.Network(sizes, seed=1, **options) for module in (fastffnn, reference)]
    noise = np.random.default_rng(2).normal(0, 0.02, nets[0].parameters.shape)  # so that biases are not zero
    for net in nets:
        net.parameters = net.parameters + noise
    return nets


def data(sizes, rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, sizes[0])), rng.random((rows, sizes[-1]))


def assert_close(ours, theirs, dtype):
    assert np.shape(ours) == np.shape(theirs)
    tolerance = 2e-5 if np.dtype(dtype) == np.float32 else 1e-12
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(np.abs(theirs).max(), 1e-3))


def assert_same_passes(sizes, rows, dtype, to_input=np.asarray, is_fitted=False, **options):
    ours, theirs = twins(sizes, dtype=dtype, **options)
    X, y = data(sizes, rows)
    X = to_input(X)
    for net in (ours, theirs) if is_fitted else ():
        net.fit(X, y, epochs=1, optimizer=SGD(1e-9))  # learns the scaling
    assert_close(ours.predict(X), theirs.predict(X), dtype)
    for a, b in zip(ours.loss_and_gradient(X, y), theirs.loss_and_gradient(X, y), strict=True):
        assert_close(a, b, dtype)
    for net in ours, theirs:
        net.fit(X, y, epochs=2, batch_size=None, optimizer=SGD(0.01 / sizes[-1], momentum=0.5))
    assert_close(ours.parameters, theirs.parameters, dtype)


@pytest.mark.parametrize("width", WIDTHS)
def test_every_width_in_every_place(width, dtype):
    for sizes in [width, 20, 3], [5, width, 37], [19, 70, width], [width, width, width]:
        for rows in 1, 7, 29:
            assert_same_passes(sizes, rows, dtype, activation="tanh")


@pytest.mark.parametrize("rows", BATCHES)
def test_every_batch_size(rows, dtype):
    for sizes in [3, 16, 2], [33, 50, 70, 5], [300, 260, 17]:
        assert_same_passes(sizes, rows, dtype, activation="tanh", output="softmax")


@pytest.mark.parametrize("sizes", [[300, 1], [300, 3, 2], [3000, 40, 2], [1100, 300, 2]])
@pytest.mark.parametrize("rows", [1, 30, 400])
def test_sparse_first_layer(sizes, rows, dtype):
    assert_same_passes(sizes, rows, dtype, lambda X: sparse.csr_array(X * (X > 1.5)), activation="tanh")


def sparse_in_physical_units(X):
    """Mostly zeros, but for columns that are constant, far from zero, or full."""
    X = X * (X > 1.5) * 10.0 ** (np.arange(X.shape[1]) % 9 - 5)
    noise = np.random.default_rng(3).normal(size=len(X))
    X[:, 0], X[:, 1], X[:, 2], X[:, -2], X[:, -1] = 0.3, 0, 1e7 + noise, noise, 5 * (noise > -1)
    return sparse.csr_array(X)


@pytest.mark.parametrize("sizes", [[5, 4, 2], [300, 1], [300, 3, 2], [3000, 40, 2], [1100, 300, 2], [70, 2100, 2]])
@pytest.mark.parametrize("rows", [1, 30, 700])
def test_standardised_sparse_first_layer(sizes, rows, dtype):
    ours, theirs = twins(sizes, dtype=dtype, activation="tanh", standardize=True)
    X, y = data(sizes, 700)
    X = sparse_in_physical_units(X)
    for net in ours, theirs:
        net.fit(X, y, epochs=1, batch_size=None, optimizer=SGD(1e-9))
    X, y = X[:rows], y[:rows]
    assert_close(ours.predict(X), theirs.predict(X), dtype)
    assert_close(ours.loss_and_gradient(X, y)[1], theirs.loss_and_gradient(X, y)[1], dtype)
    for net in ours, theirs:
        for optimizer in SGD(0.001), SGD(0.001, momentum=0.5):
            net.fit(X, y, epochs=1, batch_size=400, optimizer=optimizer)
    assert_close(ours.parameters, theirs.parameters, dtype)


def test_adam_makes_no_steps_out_of_constant_sparse_columns(dtype):
    net, (X, y) = fastffnn.Network([9, 20, 2], standardize=True, dtype=dtype, seed=0), data([9, 2], 300)
    before = net.weights[0].copy()
    net.fit(sparse_in_physical_units(X), y, epochs=3)
    assert (net.weights[0] != before).any(axis=0).tolist() == [False] * 2 + [True] * 7


def test_more_full_columns_than_a_panel_holds(dtype):
    assert_same_passes(
        [9000, 3, 2], 5, dtype, lambda X: sparse.csr_array(X + 9), is_fitted=True, activation="tanh", standardize=True
    )


@pytest.mark.parametrize("name", ["data", "indices"])
def test_a_lone_non_zero_may_have_any_stride(name):
    net, X = fastffnn.Network([3, 2], seed=0), sparse.csr_array(np.float32([[0, 2, 0], [0, 0, 0]]))
    expected = net.predict(X)
    setattr(X, name, np.repeat(getattr(X, name), 2)[::2])
    np.testing.assert_array_equal(net.predict(X), expected)


@pytest.mark.parametrize(
    "sizes", [[100_003, 3, 2], [20_001, 17, 1], [3, 5001], [1, 1, 1], [2, 9] * 100], ids=lambda sizes: str(sizes[:3])
)
@pytest.mark.parametrize("rows", [1, 23])
def test_extreme_shapes(sizes, rows):
    assert_same_passes(sizes, rows, "float64", activation="tanh")


@pytest.fixture
def many_workers(monkeypatch):
    """Plan for five workers however small the work is. As many run as there are cores."""
    monkeypatch.setattr(running, "workers_for", lambda threads, *work: threads or 5)


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr(cuts, "SLAB_ROWS", 150)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.lists(st.sampled_from(WIDTHS[1:]), min_size=2, max_size=5),
    rows=st.integers(1, 300),
    batch_size=st.sampled_from(BATCHES[5:]),
    activation=st.sampled_from(["relu", "identity", "gelu", "sigmoid"]),
    output=st.sampled_from(["identity", "softmax", "sigmoid"]),
    optimizer=st.sampled_from([SGD(1e-3), SGD(1e-3, 0.9, True), Adam(epsilon=1e-3, weight_decay=0.1)]),
    dropout=st.sampled_from([0, 0.3]),
    l2=st.sampled_from([0, 0.01]),
)
def test_random_networks_train_as_the_reference_does(sizes, rows, batch_size, optimizer, **options):
    ours, theirs = twins(sizes, dtype="float64", **options)
    X, y = data(sizes, rows)
    losses = [
        net.fit(X, y, epochs=2, batch_size=batch_size, optimizer=optimizer, sample_weight=y[:, 0]).loss
        for net in (ours, theirs)
    ]
    np.testing.assert_allclose(*losses, rtol=1e-10)
    np.testing.assert_allclose(ours.parameters, theirs.parameters, atol=1e-10)
    for method, arguments in ("forward", [X]), ("residuals", [X, y]):
        for a, b in zip(getattr(ours, method)(*arguments), getattr(theirs, method)(*arguments), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-8)
    if sizes[-1] < 70:
        np.testing.assert_allclose(ours.jacobian(X[:9]), theirs.jacobian(X[:9]), atol=1e-9)


@pytest.mark.usefixtures("small_slabs", "many_workers")
@pytest.mark.parametrize("sizes", [[4, 9, 3], [300, 260, 17]])
@pytest.mark.parametrize("batch_size", [151, 400, None])
@pytest.mark.parametrize("given_as", [np.float64, np.float16])
def test_batches_of_several_slabs(sizes, batch_size, given_as):
    ours, theirs = twins(sizes, dtype="float64", dropout=0.2, l2=0.01)
    X, y = (array.astype(given_as) for array in data(sizes, 803))
    losses = [net.fit(X, y, epochs=2, batch_size=batch_size, optimizer=SGD()).loss for net in (ours, theirs)]
    assert_close(*losses, "float64")
    assert_close(ours.parameters, theirs.parameters, "float64")
    assert_close(ours.evaluate(X, y), theirs.evaluate(X, y), "float64")
    assert_close(ours.predict(X), theirs.predict(X), "float64")


@pytest.mark.usefixtures("many_workers")
@pytest.mark.parametrize("sizes", [[5, 9, 3], [2000, 300, 2], [70_000, 3]])
@pytest.mark.parametrize("batch_size", [1, 37, None])
@pytest.mark.parametrize("form", [sparse_in_physical_units, np.asfortranarray])
def test_threads_never_change_a_bit_of_standardised_tables(sizes, batch_size, form):
    X, y = data(sizes, min(10 * (batch_size or 40), 3_000_000 // sizes[0]))
    assert_same_on_any_threads(twins(sizes, standardize=True)[0], form(X), y, batch_size)


@pytest.mark.usefixtures("many_workers")
@pytest.mark.parametrize("sizes", [[4, 9, 3], [64, 100, 10], [784, 130, 10], [200, 520, 330, 270]])
@pytest.mark.parametrize("batch_size", [1, 5, 37, 300, None])
@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_threads_never_change_a_bit(sizes, batch_size, activation, dtype):
    start = twins(sizes, dtype=dtype, activation=activation, output="softmax", dropout=0.1, l2=1e-3)[0]
    assert_same_on_any_threads(start, *data(sizes, min(701, 9 * (batch_size or 701) + 1)), batch_size)


def assert_same_on_any_threads(start, X, y, batch_size):
    results = []
    for threads in 1, 2, 3, 5:
        net = copy.copy(start)
        loss = net.fit(X, y, epochs=2, batch_size=batch_size, threads=threads).loss
        outputs = [net.predict(X[:rows], threads=threads).ravel() for rows in (1, 3, None)]
        scores = net.evaluate(X, y, threads=threads), *net.loss_and_gradient(X, y, threads=threads)
        results.append(np.hstack([loss, net.parameters, *outputs, *scores]))
    assert np.isfinite(results[0]).all()
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


def test_rubbish_in_scratch_and_padding_reaches_no_result(monkeypatch, dtype):
    take = running.take_scratch

    def poisoned(size):
        scratch = take(size)
        scratch[0][:size] = 0xFF  # NaN in both dtypes
        return scratch

    monkeypatch.setattr(running, "take_scratch", poisoned)
    for sizes in [37, 3, 21, 2], [130, 70, 5]:
        for rows in 1, 5, 40, 200:
            assert_same_passes(sizes, rows, dtype, activation=lambda z: np.tanh(z) * (z / z), output="softmax")
            for form in sparse_in_physical_units, np.asfortranarray:
                assert_same_passes(sizes, rows, dtype, form, activation="tanh", standardize=True, is_fitted=True)
    for optimizer in SGD(), SGD(momentum=0.5), Adam():
        net = twins([37, 3, 21, 2], dtype=dtype, activation="sigmoid")[0]
        for batch_size in 1, 5, 200:
            net.fit(*data(net.sizes, 200), epochs=1, batch_size=batch_size, optimizer=optimizer)
        net._engine.step(net.parameters, optimizer.descent(0.1), 0.01)
        assert np.count_nonzero(net._engine.state) == np.count_nonzero(net._checkpoint().state)


@pytest.mark.usefixtures("small_slabs")
@pytest.mark.parametrize(("jobs", "steps"), [(0, 0), (1, 0), (2, 1), (3, 2)])
@pytest.mark.parametrize("as_a_job_ends", [False, True])
def test_ctrl_c_leaves_the_count_of_steps_true(monkeypatch, jobs, steps, as_a_job_ends):
    """Adam's corrections follow from the count. An epoch here is a batch of two slabs and then a batch of one."""
    net, run, done = fastffnn.Network([3, 2], seed=0), launch.run, []

    def interrupted(*arguments):
        if len(done) < jobs:
            done.append(run(*arguments))
            if len(done) < jobs or not as_a_job_ends:
                return
        raise KeyboardInterrupt

    monkeypatch.setattr(running.Pacer, "next_job", lambda *_: (1, 1))
    monkeypatch.setattr(launch, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        net.fit(*data(net.sizes, 310), epochs=2, batch_size=300)
    assert net._engine.steps == steps


@pytest.mark.parametrize(("layers", "rows"), [(2, 500_000), (200, 5000)])
def test_tiny_steps_are_cut_into_jobs_short_enough_for_ctrl_c(monkeypatch, layers, rows):
    """These take a few tenths of a second, with next to no arithmetic."""
    jobs, run = [], launch.run
    monkeypatch.setattr(launch, "run", lambda *arguments: jobs.append(run(*arguments)))
    fastffnn.Network([1] * (layers + 1), seed=0).fit(np.ones(rows), np.ones(rows), epochs=1, batch_size=1)
    assert len(jobs) >= 5


@pytest.mark.parametrize("sizes", [[3, 1], [13, 24, 2], [70, 130, 100, 9], [900, 300, 2]])
@pytest.mark.parametrize("rows", [1, 2, 3, 7, 8, 9, 33, 100, 257])
def test_a_few_rows_get_the_same_bits_with_and_without_a_plan(sizes, rows, dtype):
    ours, theirs = twins(sizes, output="sigmoid", dtype=dtype)
    X = data(sizes, rows)[0].astype(dtype)
    swapped = X.astype(X.dtype.newbyteorder())  # only a plan reads these
    for method in "predict", "logits":
        assert_close(getattr(ours, method)(X[::-1])[::-1], getattr(theirs, method)(X), dtype)
        np.testing.assert_array_equal(getattr(ours, method)(X), getattr(ours, method)(swapped))
    X[-1, -1] = -np.inf
    with pytest.raises(ValueError, match=f"row {rows - 1}"):
        ours.predict(X)


@pytest.mark.parametrize("sizes", [[3, 5, 2], [3, 5, 1], [1, 5, 2], [3, 1200, 1000, 1], [1, 1200, 1000, 2]])
@pytest.mark.parametrize("standardize", [False, True])
def test_one_row_gets_what_the_long_way_gives(sizes, standardize, dtype):
    net, (X, y) = fastffnn.Network(sizes, standardize=standardize, dtype=dtype, seed=0), data(sizes, 9)
    net.fit(X, y.squeeze() + 100, epochs=1)
    for x in X[0], X[:1], X[0].astype("f"), X[0, ::-1], (9 * X[0]).astype(int):
        for threads in None, 1:
            result, expected = net.predict(x, threads=threads), net.predict(x.tolist())
            assert type(result) is type(expected) and np.asarray(result).flags.writeable
            np.testing.assert_array_equal(result, expected, strict=True)
    for bad, cause in (X[0] * np.nan, "NaN"), (np.ma.masked_all(sizes[0]), "masked"), (X[None, :1], "shape"):
        with pytest.raises(ValueError, match=cause):
            net.predict(bad)


def test_one_row_leaks_nothing():
    net, x = fastffnn.Network([3, 2], seed=0), np.ones(3)
    net.predict(x)
    shortcut, bad = net._engine.shortcuts.one_row, x * np.nan

    def counts():
        for _ in range(2000):
            shortcut(x), shortcut(bad), shortcut("text")
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, (x, None, net.dtype))])

    assert np.abs(counts() - counts()).max() < 1000


def test_one_row_follows_a_first_fit_that_overtakes_it(monkeypatch):
    net, (X, y) = fastffnn.Network([3, 2], standardize=True, seed=0), data([3, 2], 50)
    prepare = net._engine.shortcuts._job

    def overtaken(*arguments):  # as by another thread
        job = prepare(*arguments)
        monkeypatch.undo()
        net.fit(X, y + 100, epochs=1)
        return job

    monkeypatch.setattr(net._engine.shortcuts, "_job", overtaken)
    net.predict(X[0])
    assert_close(net.predict(X[0]), net.predict(X)[0], "float32")


def test_a_million_rows_sum_accurately_in_float32():
    single, double = (fastffnn.Network([2, 4, 1], activation="tanh", dtype=dtype, seed=0) for dtype in "fd")
    X, y = np.random.default_rng(0).random((10**6, 2)), np.full(10**6, 3.0)
    for a, b in zip(single.loss_and_gradient(X, y), double.loss_and_gradient(X, y), strict=True):
        assert_close(a, b, "float32")


def test_subnormal_moments_are_flushed_and_the_mode_is_put_back():
    net = fastffnn.Network([2, 1], seed=0)
    net.fit([[1.0, 1.0]], [5.0], epochs=1)
    net.fit([[1.0, 0.0]], [5.0], epochs=1200)  # with no gradient, a first moment decays to 1e-56
    assert net._checkpoint().state[1, 1] == 0  # unflushed, it would stick at the smallest subnormals
    assert np.float32(1e-38) / np.float32(100) > 0


def test_a_new_shape_or_form_of_input_compiles_nothing(monkeypatch):
    def use(sizes, rows, form):
        net = fastffnn.Network(sizes, output="softmax")
        X = form(np.random.default_rng(0).integers(0, 3, (rows, sizes[0])).astype(float))
        net.fit(X, np.arange(rows) % 2, epochs=1, batch_size=rows - 1)
        return net.predict(X), net.predict(X[:1])

    use([200, 300, 2], 500, np.asarray)
    compiled_names = []
    monkeypatch.setattr(native, "compile_module", lambda name, *_, **__: compiled_names.append(name))
    monkeypatch.setattr(native, "compile_entry", lambda name, *_, **__: compiled_names.append(name))
    forms = [np.asfortranarray, sparse.csr_array, np.ndarray.tolist, lambda X: X[::-1], lambda X: X.astype(">f2")]
    for form, sizes, rows in zip(
        forms, ([3, 2], [9, 70, 5, 2], [7, 7, 7], [90, 600, 3], [1, 1, 2]), BATCHES[3::4], strict=True
    ):
        assert np.isfinite(use(sizes, rows, form)[0]).all()
    assert not compiled_names


def test_each_built_in_rule_has_its_twin_in_the_reference():
    assert {*rules.ACTIVATIONS, "softmax"} == set(reference.functions.ACTIVATIONS)
    assert set(rules.LOSSES) == set(reference.functions.LOSSES)
