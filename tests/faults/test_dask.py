import sys
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest
from faults.harness import GridStudy, assert_fully_logged, is_gone, started, trial_runs, until

from support import free_port, gaussian_table, search

distributed = pytest.importorskip("distributed")
DASK = [sys.executable, "-m", "dask"]


class Cluster:
    """Its workers have folders of their own, and are told of no tracking store."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.workers, port = folder, stack, [], free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        web = "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        self.options = "--host=127.0.0.1", *web
        self.scheduler = self._start("scheduler", "scheduler", f"--port={port}")
        self.client = stack.enter_context(
            distributed.Client(self.address, timeout=240, set_as_default=False)
        )

    def _start(self, name, *arguments):
        (self.folder / name).mkdir()
        return self.stack.enter_context(
            started(
                self.folder / name,
                *arguments,
                *self.options,
                command=DASK,
                MLFLOW_TRACKING_URI=None,
                TMPDIR=str(self.folder / name),
            )
        )

    def add_worker(self):
        name = f"worker{len(self.workers)}"
        self.workers.append(self._start(name, "worker", self.address, "--nthreads=1", "--no-nanny"))
        return self.workers[-1]

    def studies_held(self):
        plugins = self.client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        return [name for names in plugins for name in names if name.startswith("mlflow-imbalance")]


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        made = Cluster(tmp_path, stack)
        for _ in range(2):
            made.add_worker()
        made.client.wait_for_workers(2, 240)
        yield made


@pytest.mark.slow
def test_workers_die_and_join_during_a_study(cluster, store, tmp_path):
    actions = [0, 1, 2, "crash", 4, 5, 6, 7]
    grid = GridStudy(tmp_path, actions)
    grid.hold(*actions)
    with started(tmp_path, *grid.tune, "--scheduler", cluster.address) as command:
        run_id = command.run_id()
        command.until(lambda: len(grid.fits()) == 2)
        orphans = cluster.workers[0].process.children()
        cluster.workers[0].process.kill()
        cluster.workers[1].process.terminate()
        joined = cluster.add_worker()
        command.until(lambda: str(joined.process.pid) in {fit[2] for fit in grid.fits()})
        grid.release()
        assert command.wait() == 0, command.err
    assert_fully_logged(store, run_id, 8)
    failed = [n for n, run in trial_runs(store, run_id).items() if run.info.status == "FAILED"]
    assert failed == [3]
    assert joined.process.poll() is None
    for worker in cluster.workers:
        assert worker.err.count("Starting Worker plugin mlflow-imbalance") == 1, "data sent again"
    until(lambda: all(map(is_gone, orphans)) and not joined.process.children())
    assert "Traceback" not in command.err


@pytest.mark.slow
def test_the_cluster_gives_the_model_that_local_workers_do(cluster):
    table = gaussian_table(600, 0.1)
    options = {"search_space": "linear", "trials": 14, "cv": 3}
    remote = search(table, **options, n_jobs=None, scheduler=cluster.address)
    local = search(table, **options, n_jobs=2)
    assert remote.cv_results_["params"] == local.cv_results_["params"]
    features = table.drop(columns="target")
    assert np.array_equal(remote.predict_proba(features), local.predict_proba(features))
    until(lambda: not cluster.studies_held())


@pytest.mark.slow
def test_losing_the_coordinator_or_the_scheduler_fails_no_trial(cluster, cli, store, tmp_path):
    grid = GridStudy(tmp_path, range(4))
    grid.hold(2, 3)
    with started(tmp_path, *grid.tune, "--scheduler", cluster.address) as command:
        run_id = command.run_id()
        command.until(lambda: len(trial_runs(store, run_id)) == 2)
        assert len(cluster.studies_held()) == 2
        command.process.kill()
    until(lambda: not cluster.studies_held())
    until(lambda: not any(worker.process.children() for worker in cluster.workers))

    fitted = len(grid.fits())
    with started(tmp_path, "tune", "--resume", run_id, name="resumed") as command:
        command.until(lambda: grid.actions_fitted(since=fitted))
        cluster.client.close()
        with suppress(psutil.NoSuchProcess):
            cluster.scheduler.process.kill()
        assert command.wait() == 1
    assert f"The Dask scheduler at {cluster.address} has gone away" in command.err
    assert "Traceback" not in command.err
    assert_fully_logged(store, run_id, 2, "FAILED")
    grid.release()
    assert cli("tune", "--resume", run_id, "--scheduler=local").status == 0
    assert_fully_logged(store, run_id, 4)


def test_a_scheduler_that_is_not_there_is_bad_input(cli, tmp_path):
    import dask

    with dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):
        answer = cli(*GridStudy(tmp_path, range(1)).tune, f"--scheduler=127.0.0.1:{free_port()}")
    assert answer.status == 2
    assert "No Dask scheduler answers" in answer.err
