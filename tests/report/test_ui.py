"""The printed link and `mlflow-imbalance ui`, against real servers on loopback."""

import json
import re
import socket
import subprocess
import urllib.request

import psutil
import pytest
from reports import browser_page, needs_browser

from support import COMMAND, free_port, gaussian_table, search, serving, tracking_server


@pytest.mark.slow
@needs_browser
def test_the_printed_link_leads_to_sorted_trials_curves_and_a_working_report(
    cli, tmp_path, monkeypatch
):
    from mlflow import MlflowClient

    table = gaussian_table(1500, 0.1)
    table.assign(target=table["target"].map({0: "ok", 1: "<b>*bad*"})).to_csv("t.csv", index=False)
    with tracking_server(tmp_path) as uri, browser_page() as page:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        options = ["--search-space", "fast", "--trials", 3, "--folds", 2, "--no-blend"]
        costs = ["--cost-fp", 1, "--cost-fn", 9]
        printed = cli("tune", "t.csv", "--target", "target", *options, *costs).out
        link, study = (re.search(rf"{name}: +(\S+)", printed)[1] for name in ("View", "Run"))
        client = MlflowClient(uri)
        experiment = client.get_run(study).info.experiment_id
        children = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{study}'")
        cost = {run.info.run_name: run.data.metrics["cv/cost"] for run in children}

        page.goto(link)
        listed = [cost[name] for name in run_names(page, cost)]
        assert listed == sorted(cost.values())
        page.get_by_role("columnheader").get_by_text("threshold", exact=True).wait_for()

        page.goto("about:blank")
        page.goto(f"{link}&compareRunsMode=CHART")
        page.locator(".js-plotly-plot").first.locator(".scatterlayer .js-line").nth(2).wait_for()
        page.locator(".parcoords").get_by_text("resampler").wait_for()
        page.wait_for_function("[...document.images].some((each) => each.naturalHeight === 360)")

        page.goto(f"{uri}/#/experiments/{experiment}/runs/{study}")
        page.get_by_text("that are “<b>*bad*”").wait_for()
        page.goto(page.get_by_role("link", name="Report", exact=True).evaluate("(a) => a.href"))
        move_the_slider(page.frame_locator("iframe").first)


def run_names(page, names):
    """From the top of the table down."""
    links = {name: page.get_by_role("link", name=name, exact=True) for name in names}
    return sorted(names, key=lambda name: links[name].bounding_box()["y"])


def move_the_slider(report):
    def shown():
        names = ("tp", "fp", "fn", "tn", "recall", "precision", "alerts", "cost")
        return [report.locator(f"[data-show={name}]").inner_text() for name in names]

    report.get_by_text(
        "Predict positive when the probability is at least 0.1", exact=True
    ).wait_for()
    at_the_start = shown()
    report.locator("#slider").press("Home")
    assert shown() == ["120", "1,080", "0", "0", "100%", "10%", "1,200", "900"]
    report.locator("#slider").press("End")
    assert shown() == ["0", "0", "120", "1,080", "0%", "–", "0", "900"]
    report.locator("#reset").click()
    assert shown() == at_the_start


@pytest.mark.slow
def test_ui_serves_the_current_store_on_loopback_and_links_the_latest_study(store, tmp_path):
    fitted, port = search(gaussian_table(300, 0.2), cv=2, track=True), free_port()
    address, log = f"http://127.0.0.1:{port}", tmp_path / "ui.log"
    command = [*COMMAND, "ui", "--port", port]
    with serving(command, f"{address}/health", log, stdin=subprocess.DEVNULL) as server:
        run = f"{address}/api/2.0/mlflow/runs/get?run_id={fitted.run_id_}"
        with urllib.request.urlopen(run) as answer:
            assert json.load(answer)["run"]["info"]["status"] == "FINISHED"
        family = [server, *server.children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert re.search(rf"Leaderboard: {address}/#\S+{fitted.run_id_}", log.read_text())


def test_ui_says_what_is_wrong(cli, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = cli("ui", "--port", taken.getsockname()[1])
        unknown = cli("ui", "' or 1=1", "--port", taken.getsockname()[1])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'none.db'}")
    missing = cli("ui")
    assert [answer.status for answer in (busy, unknown, missing)] == [2, 2, 2]
    assert "choose another with --port" in busy.err
    assert "no finished study" in unknown.err
    assert "There is no store" in missing.err
    assert not (tmp_path / "none.db").exists()
