"""Forks, threads, limits and signals: what real programs do around a network."""

import os
import sys

import pytest

from fastffnn_kernels import cores
from programs import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, affinity and /proc")
several_cores = pytest.mark.skipif(cores.available() < 2, reason="needs two cores")
layers = pytest.mark.parametrize("layer", ["workqueue", *(["omp"] if cores._OPENMP else [])])


@several_cores
@layers
def test_children_forked_or_spawned_after_training_give_the_same_bits(tmp_path, layer):
    source = """
    import multiprocessing
    if __name__ == "__main__":
        expected = train()
        assert used_threads() and multiprocessing.get_start_method(allow_none=True) is None
        for method in "fork", "spawn", "forkserver":
            with multiprocessing.get_context(method).Pool(2) as pool:
                assert pool.map_async(train, [None, 2]).get(200) == [expected] * 2
        assert train() == train(1) == expected
    """
    run(source, tmp_path, NUMBA_THREADING_LAYER=layer)


@several_cores
def test_a_child_that_first_uses_us_after_its_parent_used_openmp(tmp_path):
    source = """
    import numba
    numba.njit(parallel=True)(lambda x: x.sum())(X)
    if not os.fork():
        train()
        os._exit(0)
    assert os.wait()[1] == 0
    """
    run(source, tmp_path)


@layers
def test_many_python_threads_at_once(tmp_path, layer):
    source = """
    from concurrent.futures import ThreadPoolExecutor
    shared = new()
    def use(i):
        return train(), shared.predict(X).tobytes(), shared.predict(X[5]).tobytes()
    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(use, range(48)))
    assert results == {use(0)}
    """
    run(source, tmp_path, NUMBA_THREADING_LAYER=layer)


def test_predict_releases_the_gil(tmp_path):
    source = """
    import threading, time
    from fastffnn_kernels import launch
    net = fastffnn.Network([96, 2000, 2000, 4])
    net.predict(X, threads=1)
    sys.setswitchinterval(1000)  # from here on, another thread runs only when this one lets go
    inside, seen, original = [False], threading.Event(), launch.run
    def spy(*arguments):
        inside[0] = True
        original(*arguments)
        inside[0] = False
    def watch():
        while not inside[0]:
            time.sleep(0.001)
        seen.set()
    launch.run = spy
    threading.Thread(target=watch, daemon=True).start()
    for _ in range(50):
        if not seen.is_set():
            net.predict(X, threads=1)
    assert seen.is_set()
    """
    run(source, tmp_path)


@several_cores
@pytest.mark.parametrize(
    ("setup", "environment"),
    [
        ("", {"OMP_NUM_THREADS": 1}),
        ("", {"NUMBA_NUM_THREADS": 1}),
        ("new(); os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})", {}),
        ("new(); from fastffnn_kernels import cores; cores.quota = lambda: 1.0", {}),
        pytest.param(
            "new(); import threadpoolctl; threadpoolctl.threadpool_limits(1)",
            {},
            marks=pytest.mark.skipif(not cores._OPENMP, reason="threadpoolctl limits OpenMP"),
        ),
    ],
)
def test_thread_limits_are_honoured(tmp_path, setup, environment):
    assert run(f"{setup}\ntrain(2)\nprint(used_threads())", tmp_path, **environment) == "False"


@several_cores
def test_a_limit_that_is_set_later_for_child_processes_is_not_ours(tmp_path):
    assert run("new(); os.environ['OMP_NUM_THREADS'] = '1'; train(); print(used_threads())", tmp_path) == "True"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"}, float("inf")),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "150000 100000\n"}, 1.5),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/cpu.max": "max 1", "sys/fs/cgroup/a/cpu.max": "3 1"}, 3),
        (
            {
                "proc/self/cgroup": "5:memory:/x\n4:cpu,cpuacct:/docker/x\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "200000\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            2,
        ),
        ({}, float("inf")),
    ],
)
def test_container_quotas_are_read(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota(tmp_path) == expected


@several_cores
@layers
def test_the_process_is_left_as_it_was(tmp_path, layer):
    source = """
    import numba, threadpoolctl
    new()
    threadpoolctl.threadpool_limits(7, "openmp")
    before = threadpoolctl.threadpool_info()
    train()
    assert used_threads()
    assert [info for info in threadpoolctl.threadpool_info() if info in before] == before
    assert numba.get_num_threads() == numba.config.NUMBA_NUM_THREADS

    @numba.njit(parallel=True)
    def shrink(x):  # on the threads that have just worked for us
        for i in numba.prange(len(x)):
            x[i] *= np.float32(0.01)
        return x
    assert shrink(np.full(64, 1e-38, np.float32)).view(np.int32).all()
    """
    run(source, tmp_path, NUMBA_THREADING_LAYER=layer)


@pytest.mark.parametrize("batch_size", [None, 64])
def test_ctrl_c_ends_even_one_huge_batch_and_training_can_go_on(tmp_path, batch_size):
    source = f"""
    import signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
    net = fastffnn.Network([96, 1500, 1500, 4], output="softmax", seed=0)
    net.fit(X, y, epochs=1, batch_size={batch_size})
    endless = np.broadcast_to(X[0], (10**7, 96))  # minutes of work
    before = net.parameters
    from fastffnn_kernels import launch
    timers, original = [threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])], launch.run
    def run_then_start_timer(*arguments):
        original(*arguments)
        # The first job only copies rows, which on a busy machine can outlast the timer.
        if timers and ({batch_size is None} or not np.array_equal(net.parameters, before)):
            timers.pop().start()
    launch.run = run_then_start_timer
    try:
        net.fit(endless, np.zeros(10**7, int), epochs=1, batch_size={batch_size})
    except KeyboardInterrupt:
        print("interrupted")
    assert np.array_equal(net.parameters, before) == {batch_size is None}  # inside the one batch, no step was taken
    losses = net.fit(X, y, epochs=3, batch_size=256).loss
    assert losses[-1] < losses[0] and np.isfinite(net.predict(X)).all()
    """
    assert run(source, tmp_path) == "interrupted"


def test_no_kernel_touches_memory_beyond_an_array(tmp_path):
    source = """
    import ctypes, mmap
    from scipy import sparse
    from fastffnn.compiled import engine, running, sources
    libc, rng, page = ctypes.CDLL(None), np.random.default_rng(0), mmap.PAGESIZE

    def guarded(values):
        "A copy with a protected page right after it, or right before it."
        size = -(-values.nbytes // page) * page
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
        for offset in 0, page + size:
            assert libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
        start = page + (size - values.nbytes if at_end else 0)
        copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
        copy[...] = values
        return copy

    class GuardedNumPy:
        def __getattr__(self, name):
            if name in ("empty", "zeros"):
                return lambda *arguments: guarded(np.zeros(*arguments))
            return getattr(np, name)

    engine.np = running.np = sources.np = GuardedNumPy()  # outputs, orders, results and windows
    sources._WINDOW_BYTES = 5000
    engine.aligned = running.aligned = lambda size, dtype: guarded(np.zeros(size, dtype))  # parameters and scratch
    running.give_back = lambda scratch: None
    for trial in range(160):
        at_end = trial % 4 > 0
        sizes = [int(2 ** rng.uniform(0, 8.5)) for _ in range(rng.integers(2, 5))]
        sizes[-1] += 1
        n, dtype, given = int(2 ** rng.uniform(0, 9)), rng.choice(["f", "d"]), rng.choice(list("fdBhle"))
        options = {"standardize": trial % 5 == 0, "dropout": 0.1, "dtype": dtype, "seed": 0}
        options |= {"activation": ["relu", "tanh"][trial % 2], "output": ["softmax", "identity"][trial % 3 > 0]}
        net = fastffnn.Network(sizes, **options)
        X = guarded(rng.integers(0, 3, (n, sizes[0])).astype(given))
        y = guarded(rng.random((n, sizes[-1])).astype(given) if trial % 3 else rng.integers(0, sizes[-1], n))
        if trial % 7 in (0, 2):
            X = guarded(X.T.copy()).T
        net.predict(X[-1:])
        if trial % 7 == 1 and given != "e":
            X = sparse.csr_array(X)
            X.data, X.indices, X.indptr = guarded(X.data), guarded(X.indices), guarded(X.indptr)
        net.fit(X, y, epochs=2, batch_size=int(2 ** rng.uniform(0, 9)), sample_weight=guarded(np.ones(n)))
        results = [net.predict(X), *net.forward(X), *net.residuals(X, y)]
        results += [net.loss_and_gradient(X, y)[1], net.jacobian(X[-2:])]
        assert all(np.isfinite(result).all() for result in results)
    print("clean", flush=True)
    at_end = True
    if not os.fork():  # the guard itself has to work
        import faulthandler; faulthandler.disable()
        row = guarded(np.zeros(sizes[0] - 1))
        net.predict(np.lib.stride_tricks.as_strided(row, (sizes[0],), (8,)))
        os._exit(0)
    assert os.WIFSIGNALED(os.wait()[1])
    """
    assert run(source, tmp_path) == "clean"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    "target",
    [{"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}, {"NUMBA_CPU_NAME": "generic"}],
    ids=["avx2", "sse2"],
)
def test_other_vector_widths(tmp_path, request, target):
    files = [str(request.path.with_name(name)) for name in ("test_kernels.py", "test_vector_math.py")]
    source = f"""
    import pytest
    from fastffnn_kernels import target
    assert target.VECTOR_BYTES == {16 if len(target) == 1 else 32}
    sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", "-k", "not never_change and not million", *{files}]))
    """
    assert " passed" in run(source, tmp_path, **target)


def test_with_the_jit_disabled_the_error_names_the_way_out(tmp_path):
    source = """
    import pytest
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT.*fastffnn.reference"):
        new()
    from fastffnn import reference
    reference.Network([96, 4]).predict(X)
    """
    run(source, tmp_path, NUMBA_DISABLE_JIT=1)


def test_the_instructions_for_arm_compile(tmp_path):
    source = """
    from llvmlite import binding, ir
    from fastffnn_kernels import processor, target, vectors
    target.IS_ARM, target.IS_X86 = True, False
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = ir.Module()
    with vectors.function(module, "f", vectors.INT64) as (x,):
        mode = processor._flush(x)
        processor._wait(x > 0)
        processor.prefetch(x)
        processor._set_mode(mode)
    machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    print(machine.emit_assembly(binding.parse_assembly(str(module))))
    """
    assert {"mrs", "msr", "yield", "prfm"} <= set(run(source, tmp_path).split())
