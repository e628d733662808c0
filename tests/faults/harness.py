"""Studies that can be held at a known trial, and what must be true of them afterwards."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml
from faults.faulty_learner import ROWS

from support import COMMAND, gaussian_table

TESTS = Path(__file__).parent.parent


class GridStudy:
    """A table and a grid whose nth trial performs the nth of `actions`."""

    def __init__(self, folder, actions):
        self.folder, self.data, self.space = folder, folder / "table.csv", folder / "space.yaml"
        gaussian_table(ROWS, 0.2).to_csv(self.data, index=False)
        learner = {
            "use": "faults.faulty_learner:FaultyLearner",
            "action": list(actions),
            "folder": str(folder),
        }
        self.space.write_text(yaml.safe_dump({"learners": {"faulty_learner": learner}}))
        self.options = {
            "target": "target",
            "search_space": self.space,
            "sampler": "grid",
            "folds": 2,
            "trials": len(actions),
        }

    @property
    def tune(self):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]
        return ["tune", self.data, *flags]

    def hold(self, *actions):
        for action in actions:
            (self.folder / f"hold-{action}").touch()

    def release(self, *actions):
        named = [self.folder / f"hold-{action}" for action in actions]
        for path in named or self.folder.glob("hold-*"):
            path.unlink()

    def fits(self):
        """The action, the process and its parent, for each fit that has begun."""
        path = self.folder / "fits"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def actions_fitted(self, since=0):
        return {action for action, _, _ in self.fits()[since:]}


def until(condition, seconds=240):
    deadline = time.time() + seconds
    while not (answer := condition()):
        assert time.time() < deadline, "waited in vain"
        time.sleep(0.1)
    return answer


class RunningCommand:
    def __init__(self, process, out, err):
        self.process, self._out, self._err = process, out, err

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def until(self, condition):
        def met():
            assert self.process.poll() is None, self.err
            return condition()

        return until(met)

    def run_id(self):
        self.until(lambda: "Study " in self.err)
        return self.err.partition("Study ")[2][:32]

    def wait(self):
        return self.process.wait(240)


@contextmanager
def started(folder, *arguments, command=COMMAND, name="command", **environment):
    """A command in a process group of its own, as a shell would start it."""
    paths = folder / f"{name}.out", folder / f"{name}.err"
    python_path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": python_path, **environment}
    with open(paths[0], "w") as out, open(paths[1], "w") as err:
        process = psutil.Popen(
            [str(part) for part in (*command, *arguments)],
            cwd=folder,
            env={key: value for key, value in environment.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            process_group=0,
            # Tests that run in a shell's background would pass on its deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield RunningCommand(process, *paths)
    finally:
        if process.poll() is None:
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def children(client, run_id, role=None):
    query = f"tags.mlflow.parentRunId = '{run_id}'"
    query += f" AND tags.`imbalance.role` = '{role}'" if role else ""
    return client.search_runs([client.get_run(run_id).info.experiment_id], query)


def trial_runs(client, run_id):
    """Those that have ended, by number."""
    ended = [run for run in children(client, run_id, "trial") if run.info.status != "RUNNING"]
    return {int(run.data.tags["imbalance.trial"]): run for run in ended}


def assert_fully_logged(client, run_id, trials, status="FINISHED"):
    """Exactly these trials, each once and fully logged, and nothing left running."""
    assert client.get_run(run_id).info.status == status
    runs = children(client, run_id)
    assert all(run.info.status != "RUNNING" and "imbalance.state" in run.data.tags for run in runs)
    numbers = [run.data.tags.get("imbalance.trial") for run in runs]
    assert sorted(int(number) for number in numbers if number) == list(range(trials))
    assert len(children(client, run_id, "baseline")) == (status == "FINISHED")
