"""A network called from users' own compiled code."""

import gc

import numba
import numpy as np
import pytest

from fastffnn import Network, reference
from programs import run


def over_rows(f, X, out, **options):
    @numba.njit(**options)
    def loop(X, out):
        for i in numba.prange(len(X)):
            f(X[i], out[i])

    loop(X, out)
    return out


@pytest.mark.parametrize("parallel", [False, True])
def test_agrees_with_predict_in_either_float_type(dtype, parallel):
    net = Network(
        [5, 33, 17, 3], activation=["gelu", lambda z: z + np.sin(z) ** 2], output="softmax", dtype=dtype, seed=0
    )
    X, f = np.random.default_rng(0).normal(size=(500, 5)), net.as_numba()
    for given, wanted in ("f", "d"), ("d", "f"):
        out = over_rows(f, X.astype(given), np.zeros((500, 3), wanted), parallel=parallel)
        np.testing.assert_allclose(out, net.predict(X), atol=1e-6)


def test_physical_units_keep_their_precision_and_strides_are_followed():
    rng = np.random.default_rng(0)
    X = np.column_stack([1e7 + rng.normal(size=200), 1e-5 * rng.normal(size=200)])
    net = Network([2, 16, 2], standardize=True, seed=0)
    net.fit(X, X[:, ::-1], epochs=5)
    out = over_rows(net.as_numba(), np.asfortranarray(X), np.zeros((200, 2), order="F"))
    np.testing.assert_allclose((out - net.predict(X)) / [1e-5, 1], 0, atol=1e-5)


def test_holds_a_snapshot_that_outlives_the_network():
    net, x, out = Network([3, 4, 2], seed=0), np.ones(3), np.zeros(2)
    f, expected = net.as_numba(), net.predict(x)
    net.parameters = net.parameters + 1
    del net
    gc.collect()
    f(x, out)
    np.testing.assert_array_equal(out, expected)


def test_cannot_overrun_a_buffer_or_pass_on_nan():
    f, out = Network([3, 4, 2], seed=0).as_numba(), np.zeros(3)
    for x, room in (np.ones(2), 2), (np.ones(4), 2), (np.ones(3), 1), (np.ones(3), 3):
        with pytest.raises(ValueError, match="length 3 and out length 2"):
            f(x, out[:room])
    with pytest.raises(ValueError, match="finite"):
        f(np.array([1, np.nan, 1]), out[:2])
    assert not out.any()
    for x, to in (np.ones(3, int), out[:2]), (np.ones((3, 1)), out[:2]), (np.ones(3), np.broadcast_to(0.0, 2)):
        with pytest.raises(numba.TypingError, match=r"1-D arrays of float32 or float64|writable"):
            f(x, to)


def test_what_cannot_be_embedded_says_why():
    with pytest.raises(ValueError, match="widths must add up"):
        Network([10**5, 1]).as_numba()
    with pytest.raises(NotImplementedError, match="compiled"):
        reference.Network([2, 1]).as_numba()


def test_a_cached_caller_never_keeps_an_old_network_and_nothing_is_allocated(tmp_path):
    source = """
    import numba
    from numba.core.runtime import rtsys
    net = fastffnn.Network([1, 1])
    net.parameters = [float(os.environ["SLOPE"]), 0]
    f = net.as_numba()

    @numba.njit(cache=True)
    def caller(x, out, times):
        for _ in range(times):
            f(x, out)
        return out[0]

    def allocations(times):
        before = rtsys.get_allocation_stats().alloc
        caller(np.ones(1), np.zeros(1), times)
        return rtsys.get_allocation_stats().alloc - before

    print(caller(np.ones(1), np.zeros(1), 1))
    assert allocations(1000) == allocations(0)
    """
    assert [run(source, tmp_path, SLOPE=slope, NUMBA_NRT_STATS=1) for slope in (2, 3)] == ["2.0", "3.0"]
