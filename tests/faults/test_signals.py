import os
import signal
import sys
import time

import pytest
from faults.harness import TESTS, Stage, assert_whole, is_gone, started, trial_runs, until

from mlflow_imbalance.interrupts import Stopped, stopping_on_signals, uninterrupted

MLFLOW_RUN = [sys.executable, "-m", "mlflow", "run", TESTS.parent, "--env-manager", "local"]


def held_after_three(tmp_path):
    stage = Stage(tmp_path, range(6))
    stage.hold(3, 4, 5)
    return stage


def wait_for_three(command, store, stage):
    run_id = command.run_id()
    command.until(lambda: len(trial_runs(store, run_id)) == 3 and "4" in stage.acts_fitted())
    # MLflow asks git for the commit, and that process lasts until the next garbage collection.
    family = command.process.children(recursive=True)
    return run_id, [each for each in family if each.name() != "git"]


def assert_resumes(cli, store, stage, run_id):
    kept, fitted = trial_runs(store, run_id), len(stage.fits())
    stage.release()
    assert cli("tune", "--resume", run_id).status == 0
    assert stage.acts_fitted(since=fitted) == {"3", "4", "5"}
    assert_whole(store, run_id, 6)
    assert all(trial_runs(store, run_id)[n].info.run_id == kept[n].info.run_id for n in kept)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_finished_trials(cli, store, tmp_path, number):
    stage = held_after_three(tmp_path)
    with started(tmp_path, *stage.tune, "--jobs=2") as command:
        run_id, workers = wait_for_three(command, store, stage)
        # As a batch system does: to every process of the job.
        for process in (*workers, command.process):
            process.send_signal(number)
        assert command.wait() == 128 + number
    assert len(workers) == 2
    assert all(map(is_gone, workers))
    assert command.err.splitlines()[-3:] == [
        f"Stopped by {number.name}.",
        "To go on with the study:",
        f"  MLFLOW_TRACKING_URI={store.tracking_uri} mlflow-imbalance tune --resume {run_id}",
    ]
    assert "Traceback" not in command.err
    assert_whole(store, run_id, 3, "KILLED")
    assert_resumes(cli, store, stage, run_id)


@pytest.mark.slow
def test_kill_9_leaves_nothing_behind_and_loses_no_trial(cli, store, tmp_path):
    stage, scratch = held_after_three(tmp_path), tmp_path / "scratch"
    scratch.mkdir()
    with started(tmp_path, *stage.tune, "--jobs=2", TMPDIR=str(scratch)) as command:
        run_id, workers = wait_for_three(command, store, stage)
        too_early = cli("tune", "--resume", run_id)
        assert f"still running here, as process {command.process.pid}" in too_early.err
        command.process.kill()
        until(lambda: all(map(is_gone, workers)))
    assert "Traceback" not in command.err
    assert list(scratch.iterdir()) == []
    assert_resumes(cli, store, stage, run_id)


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
    stage = held_after_three(tmp_path)
    options = {**stage.options, "data": stage.data, "jobs": 2}
    parameters = [f"-P{name}={value}" for name, value in options.items()]
    with started(tmp_path, *parameters, command=MLFLOW_RUN) as command:
        run_id, family = wait_for_three(command, store, stage)
        stop(command.process.pid)
        command.wait()
        until(lambda: all(map(is_gone, family)))
    assert f"tune --resume {run_id}" in command.err
    assert "Traceback" not in command.err
    assert_whole(store, run_id, 3, status)


@pytest.mark.slow
def test_bad_input_through_mlflow_run_fails_the_launchers_run(store, tmp_path):
    stage = Stage(tmp_path, range(1))
    with started(tmp_path, f"-Pdata={stage.data}", "-Ptarget=nope", command=MLFLOW_RUN) as command:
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


def test_a_signal_waits_for_a_write_and_a_second_spares_the_tidying(own_handlers):
    steps = []

    def command():
        try:
            with uninterrupted():
                signal.raise_signal(signal.SIGINT)
                steps.append("written")
            steps.append("went on")
        finally:
            signal.raise_signal(signal.SIGTERM)
            steps.append("tidied")

    with pytest.raises(Stopped, match="SIGINT"), stopping_on_signals():
        command()
    assert steps == ["written", "tidied"]


def test_a_signal_that_lands_in_a_finalizer_still_stops(own_handlers):
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def command():
        Unlucky()
        time.sleep(60)

    with pytest.raises(Stopped, match="SIGTERM"), stopping_on_signals():
        command()
