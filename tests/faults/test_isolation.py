import threading

import psutil
import pytest
from faults.harness import GridStudy, assert_fully_logged, children, trial_runs

from mlflow_imbalance import InputError, workers
from mlflow_imbalance.workers.local import LocalWorkers

REASONS = {
    "raise": "ZeroDivisionError: division by zero",
    "hang": "more than 10 seconds; raise --trial-timeout",
    "exit": "SystemExit: 3",
    "hard_exit": "exited with status 7",
    "crash": "Bus error",
    "oom_kill": "when memory runs out",
    "allocate": "MemoryError",
}


@pytest.mark.slow
def test_every_kind_of_failure_costs_one_trial(cli, store, tmp_path, monkeypatch):
    """Twelve trials on two worker processes: one parent, twelve children, none left running."""
    monkeypatch.setattr(workers, "LocalWorkers", LocalWorkers)
    actions = [0, *REASONS, "print", 1, 2, 3]
    grid, before = GridStudy(tmp_path, actions), set(psutil.Process().children())

    answer = cli(*grid.tune, "--jobs=2", "--trial-timeout=10", "--json")

    assert answer.json["trials"] == {"complete": 5, "pruned": 0, "failed": 7}
    assert "chatter" in answer.err
    assert set(psutil.Process().children()) <= before
    run_id = answer.json["run_id"]
    assert_fully_logged(store, run_id, 12)
    everything = store.search_runs([answer.json["experiment_id"]])
    assert len(everything) == 1 + len(children(store, run_id))
    for number, run in trial_runs(store, run_id).items():
        action = actions[number]
        assert run.data.params["learner.action"] == str(action)
        assert run.info.status == ("FAILED" if action in REASONS else "FINISHED")
        assert REASONS.get(action, "") in run.data.tags.get("imbalance.reason", "")


def test_when_all_fail_the_command_gives_the_first_cause(cli, store, tmp_path):
    answer = cli(*GridStudy(tmp_path, ["raise", "exit"]).tune)
    assert answer.status == 1
    assert answer.err.endswith("ZeroDivisionError: division by zero\n")
    run_id = answer.err.partition("Study ")[2][:32]
    assert_fully_logged(store, run_id, 2, "FAILED")
    assert "ZeroDivisionError" in store.get_run(run_id).data.tags["imbalance.reason"]


def test_a_failed_trial_counts_and_is_not_repeated(cli, tmp_path):
    grid = GridStudy(tmp_path, ["raise", 0, 1])
    run_id = cli(*grid.tune, "--trials=2", "--json").json["run_id"]
    fitted = len(grid.fits())
    resumed = cli("tune", "--resume", run_id, "--trials=3", "--json").json
    assert resumed["trials"] == {"complete": 2, "pruned": 0, "failed": 1}
    assert any("ZeroDivisionError" in warning for warning in resumed["warnings"])
    assert grid.actions_fitted(since=fitted) == {"1"}


def test_what_cannot_be_sent_to_a_process_is_refused():
    pool = LocalWorkers(1)
    with pytest.raises(InputError, match="n_jobs=1"):
        pool.share(threading.Lock())
    pool.close()
