"""Threads, forks, containers, leaks, and models that travel."""

import gc
import multiprocessing
import operator
import os
import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import armjit
from armjit.runtime.probe import Probe
from armjit.system.cpus import usable_cpus
from tests.backends.toys import Toy, chain, reference, sample


def dense(rows=None, size=32):
    network = armjit.Network()
    x = network.fully_connected(network.input("x", (rows, size)), sample((size, size)))
    network.output(network.activation(x, backend="CpuRef"), "y")
    return network


def test_threads_get_the_serial_answers_while_plans_come_and_go(monkeypatch):
    monkeypatch.setattr(armjit.limits, "plans", 2)
    model, inputs = armjit.compile(dense()), [sample((1 + i // 10 % 3, 32), i) for i in range(300)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model, inputs))
    assert all(np.array_equal(y, model(x)) for x, y in zip(inputs, results, strict=True))


def test_threads_lose_no_update_of_the_state():
    network = armjit.Network()
    total = network.variable("total", np.float32(0))
    network.assign(total, after := network.addition(total, network.input("x", ())))
    network.output(after, "y")
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(armjit.compile(network), [1.0] * 400)
    assert sorted(map(float, totals)) == list(range(1, 401))


def test_intermediates_see_one_state_while_other_runs_go_on(monkeypatch):
    network = armjit.Network()
    total = network.variable("total", np.float32(0))
    network.assign(total, after := network.addition(total, network.input("x", ()), name="after"))
    network.output(network.activation(after, "ReLu"), "y")
    model, run = armjit.compile(network), Probe.run

    def overtaken(probe, inputs):
        assert [model(1.0), model(1.0)] == [2, 3]
        return run(probe, inputs)

    model(1.0)
    monkeypatch.setattr(Probe, "run", overtaken)
    assert model.intermediates({"x": 1.0}, ["after"])["after"] == 2


def test_a_child_works_though_another_thread_was_compiling_at_the_fork():
    parent, entered, leave = os.getpid(), threading.Event(), threading.Event()

    class Slow(Toy):
        def create_workload(self, subgraph):
            if os.getpid() == parent:
                entered.set()
                leave.wait()
            return super().create_workload(subgraph)

    network = chain("softmax", shape=(None, 3))
    model, expected = armjit.compile(network, [Slow("A")]), reference(network, sample())
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(model, sample())
        entered.wait()
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(20)
                status = int(not np.array_equal(model(sample()), expected))
            finally:
                os._exit(status)
        leave.set()
    assert os.waitpid(child, 0)[1] == 0
    assert np.array_equal(compiling.result(), expected)


def test_an_interrupted_compilation_leaves_the_model_usable():
    class Interrupted(Toy):
        def create_workload(self, subgraph):
            workload = super().create_workload(subgraph)
            if len(self.subgraphs) == 1:
                raise KeyboardInterrupt
            return workload

    network = chain("softmax", shape=(None, 3))
    model = armjit.compile(network, [Interrupted("A")])
    with pytest.raises(KeyboardInterrupt):
        model(sample())
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(model, sample()).result(20), reference(network, sample()))


def test_dropped_models_leave_nothing_behind(tmp_path):
    dense(2, 600).save(path := tmp_path / "m.armjit")

    def resources(cycles):
        for _ in range(cycles):
            armjit.compile(path, threads=2)(np.ones((2, 600), np.float32))
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(os.listdir("/dev/fd")), threading.active_count()

    resources(2)
    tracemalloc.start()
    try:
        before, after = resources(5), resources(200)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 100_000 and after[1:] <= before[1:]


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 8),
        ("0::/\n", {"cpu.max": "max 100000"}, 8),
        ("0::/\n", {"cpu.max": "250000 100000"}, 2),
        ("0::/\n", {"cpu.max": "5000 100000"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/docker/x\n",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("4:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_default_threads_follow_affinity_and_quota(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(str(tmp_path)) == expected


def test_a_pickle_keeps_the_options_and_settles_threads_where_it_lands(monkeypatch):
    model = armjit.compile(dense(), ["CpuRef"], winograd=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0}, raising=False)
    twin = pickle.loads(pickle.dumps(model))
    assert twin.threads == 1 and twin.optimized.options == model.optimized.options
    assert twin(sample((2, 32))).tobytes() == model(sample((2, 32))).tobytes()


def test_an_optimized_network_pickles_too():
    optimized = armjit.optimize(dense(2), winograd=False)
    twin = pickle.loads(pickle.dumps(optimized))
    assert twin.options == optimized.options
    assert [(la.type, la.backend) for la in twin.layers] == [(la.type, la.backend) for la in optimized.layers]


BATCHES = [sample((2, 32), seed) for seed in range(4)]


def test_a_process_pool_gives_the_same_bytes():
    model = armjit.compile(dense(2), threads=1)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert np.array_equal(list(pool.map(model, BATCHES)), list(map(model, BATCHES)))


def test_dask_gives_the_same_bytes():
    distributed = pytest.importorskip("dask.distributed")
    model = armjit.compile(dense(2), threads=1)
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with distributed.LocalCluster(n_workers=1, **addresses) as cluster, distributed.Client(cluster) as client:
        remote = client.scatter(model, broadcast=True, hash=False)
        results = client.gather([client.submit(operator.call, remote, batch) for batch in BATCHES])
    assert np.array_equal(results, list(map(model, BATCHES)))
