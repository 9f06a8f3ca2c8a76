"""The resampling methods on a real cluster of worker processes, on loopback."""

import os
import uuid

import joblib
import pytest
import sklearn
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import stabviz
from stabviz.methods.vis import engine as subsets
from stabviz.resampling import executor, run_batches


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def count_scheduler_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(executor, "_COST_PER_BATCH", 3e5)


@pytest.mark.filterwarnings("ignore:The selected model is")
@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    "compute_table",
    [
        lambda data: stabviz.vis("y ~ .", data, n_resamples=60, rng=1).inclusion(),
        lambda data: stabviz.vis("y ~ .", data, n_resamples=60, rng=1).coefficients("aic"),
        lambda data: stabviz.bootstrap_lasso("y ~ .", data, n_resamples=30, rng=1).inclusion("min"),
        lambda data: stabviz.bma("y ~ .", data, search="mcmc", rng=1).inclusion(),
        lambda data: stabviz.adaptive_fence("y ~ .", data, n_resamples=200, rng=1).curve(),
    ],
    ids=["vis", "coefficients", "lasso", "bma", "fence"],
)
def test_cluster_results_equal_local_results(client, compute_table):
    data = stabviz.datasets.simulate(200, 12, rng=0)
    local = compute_table(data)
    initial_task_count = count_scheduler_tasks(client)
    with joblib.parallel_config(backend="dask"):
        assert_frame_equal(compute_table(data), local, check_exact=True)
    assert count_scheduler_tasks(client) > initial_task_count + 1


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_forest_is_not_split_across_the_cluster(client, on_workers, monkeypatch):
    monkeypatch.setattr(executor, "_PROCESS_STARTUP_SECONDS", 0 if on_workers else 1e6)
    data = stabviz.datasets.simulate(100, 3, rng=0)
    forest = RandomForestRegressor(20)

    def compute_scores(**options):
        return stabviz.compare("y ~ .", data, candidates={"forest": forest}, cv=4, rng=1, **options).scores()

    local = compute_scores(n_jobs=1)
    initial_task_count = count_scheduler_tasks(client)
    with joblib.parallel_config(backend="dask"):
        assert_frame_equal(compute_scores(), local, check_exact=True)
    task_count = count_scheduler_tasks(client) - initial_task_count
    assert (task_count > 0) == on_workers
    assert task_count <= local["fold"].nunique()


def test_sklearn_configuration_reaches_the_cluster(client, monkeypatch):
    class ConfiguredRidge(Ridge):
        def fit(self, X, y):
            return super().fit(X, y * (sklearn.get_config()["working_memory"] == 77))

    monkeypatch.setattr(executor, "_PROCESS_STARTUP_SECONDS", 0)
    data = stabviz.datasets.simulate(100, 3, rng=0)
    expected = stabviz.compare("y ~ .", data, candidates={"ridge": Ridge()}, rng=1, n_jobs=1)
    task_count = count_scheduler_tasks(client)
    with sklearn.config_context(working_memory=77), joblib.parallel_config(backend="dask"):
        actual = stabviz.compare("y ~ .", data, candidates={"ridge": ConfiguredRidge()}, rng=1)
    assert count_scheduler_tasks(client) > task_count
    assert_frame_equal(actual.scores(), expected.scores())


def test_task_is_sent_to_each_worker_once(client):
    class Task:
        def __setstate__(self, state):
            self.copy = uuid.uuid4()

        def __getstate__(self):
            return {"sent": True}

        def __call__(self, start, stop):
            return os.getpid(), self.copy

    with joblib.parallel_config(backend="dask"):
        copies = set(run_batches(Task(), 200, batch_size=1, n_jobs=-1, progress=False))
    assert len(copies) == len({pid for pid, _ in copies}) == 2


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("worker_index", range(2))
def test_run_completes_after_a_worker_crashes(client, worker_index, tmp_path, monkeypatch):
    data = stabviz.datasets.simulate(200, 12, rng=0)
    local = stabviz.vis("y ~ .", data, n_resamples=200, rng=1).inclusion()
    client.wait_for_workers(2)
    # A worker that is still loading its kernels would be assigned no batch.
    client.run(lambda: stabviz.vis("y ~ .", data, n_resamples=2, n_jobs=1).diagnostics)
    crashing_pid = sorted(client.run(os.getpid).values())[worker_index]
    marker = tmp_path / "crashed"

    def run_batches_with_crash(task, *arguments, **options):
        def run_or_crash(start, stop):
            if os.getpid() == crashing_pid and start > 40:
                marker.touch()
                os._exit(1)
            return task(start, stop)

        return run_batches(run_or_crash, *arguments, **options)

    monkeypatch.setattr(subsets, "run_batches", run_batches_with_crash)
    with joblib.parallel_config(backend="dask"):
        remote = stabviz.vis("y ~ .", data, n_resamples=200, rng=1).inclusion()
    assert marker.exists()
    assert_frame_equal(remote, local, check_exact=True)
