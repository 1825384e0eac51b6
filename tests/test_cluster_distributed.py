"""Dask collections on a cluster of two worker processes."""

import contextlib
import logging
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal

from fastffnn import Network
from fastffnn.cluster import data
from fastffnn.cluster.graph import Scheduler

y = np.repeat(np.arange(3), 1000)
X = np.random.default_rng(0).normal(size=(3000, 4)) + 2 * np.eye(3, 4)[y]
LAZY_X, LAZY_Y = da.from_array(X, (400, 3)), da.from_array(y, 700)


def classifier():
    return Network([4, 6, 3], activation=lambda z: z * np.tanh(z), output="softmax", dropout=0.1, seed=0)


@pytest.fixture(scope="module")
def cluster_client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        # This long after a loss, the cluster retires that worker for good if it is down, also from a later kill.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=60)  # a killed one may still be starting again
    return cluster_client


@pytest.fixture
def on_threads(monkeypatch):
    """What three epochs give on two local workers."""
    monkeypatch.setattr(data, "PIECE_BYTES", 20_000)
    net = classifier()
    with dask.config.set(scheduler="threads", num_workers=2):
        net.fit(LAZY_X, LAZY_Y, epochs=3, validation=0.1)
    return net.parameters


def test_scores_and_predictions_are_those_in_memory(client):
    net, persisted = classifier(), client.persist(LAZY_X)
    assert_allclose(np.hstack(net.loss_and_gradient(persisted, y)), np.hstack(net.loss_and_gradient(X, y)), atol=1e-5)
    assert_allclose(net.predict(persisted).compute(), net.predict(X), atol=1e-6)


def test_the_seed_and_the_number_of_workers_fix_the_result(client, on_threads):
    net = classifier()
    with get_task_stream(client) as stream:
        net.fit(client.persist(LAZY_X), LAZY_Y, epochs=3, validation=0.1)
    assert_array_equal(net.parameters, on_threads)
    assert len({task["worker"] for task in stream.data if task["key"][0].startswith("take_turn")}) == 2


def test_a_killed_worker_does_not_change_the_result(client, on_threads):
    net, before = classifier(), set(client.nthreads())

    def kill(net, history):
        if len(history.loss) == 1:
            psutil.Process(client.cluster.workers[0].pid).kill()

    net.fit(LAZY_X, LAZY_Y, epochs=3, validation=0.1, callback=kill)
    assert before - set(client.nthreads())
    assert_array_equal(net.parameters, on_threads)


@pytest.mark.parametrize(("task", "number"), [("split", 2), ("piece", 2), ("take_turn", 20), ("average", 5)])
def test_a_worker_killed_in_a_task_does_not_change_the_result(client, on_threads, tmp_path, task, number):
    marker = tmp_path / "killed"

    class DieOnce(WorkerPlugin):
        seen = 0

        def transition(self, key, start, finish, **details):
            if finish == "executing" and key[0].startswith(f"{task}-"):
                self.seen += 1
                if self.seen == number:
                    with contextlib.suppress(FileExistsError):
                        marker.touch(exist_ok=False)
                        psutil.Process().kill()

    net = classifier()
    client.register_plugin(DieOnce(), name="die-once")
    try:
        net.fit(LAZY_X, LAZY_Y, epochs=3, validation=0.1)
    finally:
        client.wait_for_workers(2, timeout=60)
        client.unregister_worker_plugin("die-once")
    assert marker.exists()
    assert_array_equal(net.parameters, on_threads)


def test_parquet(tmp_path):
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=np.array(["ant", "bee", "cicada"])[y])
    dd.from_pandas(table, npartitions=5).to_parquet(tmp_path)
    stored, net = dd.read_parquet(tmp_path), classifier()
    net.fit(stored[list("abcd")], stored.label, epochs=1, class_weight="balanced")
    assert_array_equal(net.predict_classes(stored[list("dcba")]).compute(), net.predict_classes(table))


def test_nan_changes_nothing():
    net = classifier()
    with pytest.raises(ValueError, match=r"NaN .* in row 2500"):
        net.fit(da.where(da.arange(3000)[:, None] == 2500, np.nan, LAZY_X), LAZY_Y, epochs=1)
    assert_array_equal(net.parameters, classifier().parameters)


def test_the_model_reaches_each_worker_once(client):
    predictions = classifier().predict(da.ones((4000, 4), chunks=(100, 4)))
    [model] = [key for key in predictions.dask if key[0].startswith("replica")]
    predictions.compute()
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    assert sum(model in transfer["keys"] for log in logs.values() for transfer in log) <= 1


def test_rows_never_reach_the_client():
    inputs = da.random.default_rng(0).random((100_000, 256), np.float32, chunks=(10_000, -1))
    net = Network([256, 1], standardize=True, seed=0)
    tracemalloc.start()
    try:
        net.fit(inputs, inputs[:, 0], epochs=1, validation=0.1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < inputs.blocks[0].nbytes


def test_a_turn_uses_no_more_threads_than_its_worker_has():
    assert Scheduler().threads(None) == Scheduler().threads(8) == 1
