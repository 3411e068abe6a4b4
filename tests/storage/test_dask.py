"""Kernels and `jit` functions on a cluster of two processes, on loopback."""

import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from distributed import Client, LocalCluster

import tecomp
from tecomp import ops
from tests.storage import samples


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        local_directory=tmp_path_factory.mktemp("dask"),
        env={"TECOMP_CACHE": "0", "TECOMP_NUM_THREADS": ""},
    )
    with cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def compiles(client):
    """Gives the number of times that each worker has run the scheduler during the test."""

    def count(dask_worker):
        variants = tecomp.compiler.variants
        plan = vars(dask_worker).setdefault("real_plan", variants.plan)
        dask_worker.plans = []
        variants.plan = lambda *args: dask_worker.plans.append(None) or plan(*args)

    client.run(count)
    return lambda: list(client.run(lambda dask_worker: len(dask_worker.plans)).values())


def test_a_blocked_matmul_compiles_once_on_each_worker(compiles):
    a, b = samples.random(256, 128), samples.random(128, 192)
    rows, columns = da.from_array(a, (32, -1)).map_blocks(np.copy), da.from_array(b, (-1, 32))
    columns = columns.map_blocks(np.ascontiguousarray)
    product = da.blockwise(samples.matmul(), "ij", rows, "ik", columns, "kj", concatenate=True, dtype="float32")
    samples.close(product.compute(), a @ b)
    assert max(compiles()) == 1


def test_a_stencil_sent_by_value_compiles_once_on_each_worker(compiles):
    @tecomp.jit
    def smooth(x):
        padded = ops.pad(x, 1, mode="edge")
        return (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4

    x = samples.random(128, 128)
    result = da.from_array(x, 32).map_overlap(smooth, depth=1, boundary="nearest").compute()
    padded = np.pad(x, 1, mode="edge")
    samples.close(result, (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4)
    assert max(compiles()) == 2  # the padding and the average


def test_map_blocks_infers_a_kernels_dtype(client):
    x = samples.random(50, 20)
    result = da.from_array(x, (7, -1)).map_blocks(samples.softmax())
    assert result.dtype == "float32"
    samples.close(result.compute(), np.exp(x) / np.exp(x).sum(axis=1, keepdims=True))


def test_a_workers_error_reaches_the_caller_with_its_class(client):
    with pytest.raises(tecomp.ShapeError):
        client.submit(samples.matmul(), samples.random(2, 3), samples.random(4, 5)).result()


def test_a_task_uses_one_thread(client):
    assert list(client.run(tecomp.get_num_threads).values()) == [1, 1]


def test_tokens_tell_kernels_apart_and_no_more():
    assert tokenize(samples.matmul()) == tokenize(samples.matmul()) != tokenize(samples.softmax())
