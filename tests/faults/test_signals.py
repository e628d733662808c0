import os
import signal
import sys
import time

import pytest
from faults.harness import (
    TESTS,
    GridStudy,
    assert_fully_logged,
    is_gone,
    started,
    trial_runs,
    until,
)

from mlflow_imbalance.interrupts import Stopped, stopping_on_signals, uninterrupted

MLFLOW_RUN = [sys.executable, "-m", "mlflow", "run", TESTS.parent, "--env-manager", "local"]


def held_after_three(tmp_path):
    grid = GridStudy(tmp_path, range(6))
    grid.hold(3, 4, 5)
    return grid


def wait_for_three(command, store, grid):
    run_id = command.run_id()
    command.until(lambda: len(trial_runs(store, run_id)) == 3 and "4" in grid.actions_fitted())
    # MLflow asks git for the commit, and that process lasts until the next garbage collection.
    family = command.process.children(recursive=True)
    return run_id, [each for each in family if each.name() != "git"]


def assert_resumes(cli, store, grid, run_id):
    kept, fitted = trial_runs(store, run_id), len(grid.fits())
    grid.release()
    assert cli("tune", "--resume", run_id).status == 0
    assert grid.actions_fitted(since=fitted) == {"3", "4", "5"}
    assert_fully_logged(store, run_id, 6)
    assert all(trial_runs(store, run_id)[n].info.run_id == kept[n].info.run_id for n in kept)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_finished_trials(cli, store, tmp_path, number):
    grid = held_after_three(tmp_path)
    with started(tmp_path, *grid.tune, "--jobs=2") as command:
        run_id, workers = wait_for_three(command, store, grid)
        # As a batch system does: to every process of the job.
        for process in (*workers, command.process):
            process.send_signal(number)
        assert command.wait() == 128 + number
    assert len(workers) == 2
    assert all(map(is_gone, workers))
    assert command.err.splitlines()[-3:] == [
        f"Stopped by {number.name}.",
        "To resume the study:",
        f"  MLFLOW_TRACKING_URI={store.tracking_uri} mlflow-imbalance tune --resume {run_id}",
    ]
    assert "Traceback" not in command.err
    assert_fully_logged(store, run_id, 3, "KILLED")
    assert_resumes(cli, store, grid, run_id)


@pytest.mark.slow
def test_kill_9_leaves_nothing_behind_and_loses_no_trial(cli, store, tmp_path):
    grid, scratch = held_after_three(tmp_path), tmp_path / "scratch"
    scratch.mkdir()
    with started(tmp_path, *grid.tune, "--jobs=2", TMPDIR=str(scratch)) as command:
        run_id, workers = wait_for_three(command, store, grid)
        too_early = cli("tune", "--resume", run_id)
        assert f"still running here, as process {command.process.pid}" in too_early.err
        command.process.kill()
        until(lambda: all(map(is_gone, workers)))
    assert "Traceback" not in command.err
    assert list(scratch.iterdir()) == []
    assert_resumes(cli, store, grid, run_id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "status"),
    [
        # A launcher that lives to see its command stop calls that a failure, whatever we wrote.
        (lambda pid: os.killpg(pid, signal.SIGINT), "FAILED"),
        (lambda pid: os.kill(pid, signal.SIGTERM), "KILLED"),
    ],
    ids=["ctrl-c", "sigterm to the launcher alone"],
)
def test_signals_reach_through_mlflow_run(store, tmp_path, stop, status):
    grid = held_after_three(tmp_path)
    options = {**grid.options, "data": grid.data, "jobs": 2}
    parameters = [f"-P{name}={value}" for name, value in options.items()]
    with started(tmp_path, *parameters, command=MLFLOW_RUN) as command:
        run_id, family = wait_for_three(command, store, grid)
        stop(command.process.pid)
        command.wait()
        until(lambda: all(map(is_gone, family)))
    assert f"tune --resume {run_id}" in command.err
    assert "Traceback" not in command.err
    assert_fully_logged(store, run_id, 3, status)


@pytest.mark.slow
def test_bad_input_through_mlflow_run_fails_the_launchers_run(store, tmp_path):
    grid = GridStudy(tmp_path, range(1))
    with started(tmp_path, f"-Pdata={grid.data}", "-Ptarget=nope", command=MLFLOW_RUN) as command:
        assert command.wait() != 0
    assert "Traceback" not in command.err
    (run,) = store.search_runs([store.get_experiment_by_name(tmp_path.name).experiment_id])
    assert run.info.status == "FAILED"


@pytest.fixture
def own_handlers():
    before = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    yield
    for each, handler in before.items():
        signal.signal(each, handler)


def test_a_signal_waits_for_a_write_and_a_second_spares_the_cleanup(own_handlers):
    steps = []

    def command():
        try:
            with uninterrupted():
                signal.raise_signal(signal.SIGINT)
                steps.append("written")
            steps.append("continued")
        finally:
            signal.raise_signal(signal.SIGTERM)
            steps.append("cleaned up")

    with pytest.raises(Stopped, match="SIGINT"), stopping_on_signals():
        command()
    assert steps == ["written", "cleaned up"]


def test_a_signal_that_lands_in_a_finalizer_still_stops(own_handlers):
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def command():
        Unlucky()
        time.sleep(60)

    with pytest.raises(Stopped, match="SIGTERM"), stopping_on_signals():
        command()
