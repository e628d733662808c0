"""What a study publishes, read as its user would."""

import json
import pickle
import re
import shlex
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from labels import outcomes_of
from reports import Parsed, report_of, text_of

from mlflow_imbalance.components.search_space import Choice, TrialConfig
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.logged_metrics import baseline_metrics, compute_metrics, prefixed
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.subgroups import break_down
from mlflow_imbalance.report.context import ModelContext, ScoredRows
from mlflow_imbalance.report.pages import report_page
from mlflow_imbalance.report.study_context import repeat_command
from mlflow_imbalance.search.ablation import REBALANCING, measure_ablation, paired_trials
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking import leaderboard
from mlflow_imbalance.tracking.store import Store
from mlflow_imbalance.tracking.ui import server_address, set_run_description, view_key
from support import LOGISTIC, gaussian_table, search

SECTIONS = ["results", "rebalancing", "threshold", "curves", "subgroups", "search", "data"]
HOSTILE = ["</script><img src=x>", "{{ 7*7 }} $\\frac$ **[a](b)** '\""]


def sections(page):
    return [attributes["id"] for tag, attributes in Parsed(page).elements if tag == "section"]


def slider_of(page):
    return json.loads(re.search(r'id="classes"[^>]*>(.*?)</script>', page)[1])


def test_a_study_answers_every_question_in_one_self_contained_page(store):
    table = gaussian_table(2000, 0.1).assign(sex=["F", "M"] * 1000)
    one_learner = {"logistic": {"scaling": "standard", "C": 1}}
    space = {**LOGISTIC, "learners": one_learner, "class_weights": ["none", "balanced"]}
    options = {"cost_fp": 1, "cost_fn": 10, "subgroups": ["sex"], "drop": ["sex"], "cv": 2}
    fitted = search(table, search_space=space, trials=2, track=True, **options)
    page, run = report_of(store, fitted.run_id_), store.get_run(fitted.run_id_).data
    text = text_of(page)
    assert sections(page) == SECTIONS
    assert len(page.encode()) < 3_000_000
    assert not any({"src", "href"} & set(attributes) for _, attributes in Parsed(page).elements)
    assert f"the model finds {40 * run.metrics['test/recall']:.0f} of the 40" in text
    cost = 1000 * run.metrics["test/cost"]
    assert f"costs {cost:.0f}, against 1,000 for always predicting “0”" in text
    assert "90.0% by always predicting “0”" in text
    assert "Not measurably. No method was shown to improve cost per row (" in text
    assert "rise in log loss when shuffled x0 +" in text
    assert "sex dropped with --drop" in text
    assert run.metrics["test/subgroup/sex/F/rows"] + run.metrics["test/subgroup/sex/M/rows"] == 400
    assert len(run.tags["mlflow.note.content"].splitlines()) == 3

    (slider,) = slider_of(page)
    assert (slider["positives"], slider["negatives"]) == (160, 1440)
    assert slider["thresholds"][slider["start"]] == fitted.threshold_


def test_without_a_test_set_subgroups_line_up_with_the_validation_rows(store):
    table = gaussian_table(400, 0.2)
    table["copy"], table["day"] = table["target"], np.arange(400)[::-1]
    options = {"subgroups": ["copy"], "drop": ["copy"], "time": "day", "test_size": 0, "cv": 3}
    metrics = store.get_run(search(table, track=True, **options).run_id_).data.metrics
    assert [metrics[f"cv/subgroup/copy/{k}/observed"] for k in (0, 1)] == [0, 1]
    assert metrics["cv/subgroup/copy/1/recall"] == pytest.approx(metrics["cv/recall"])


@pytest.mark.parametrize("test_size", [0.2, 0])
def test_on_pure_noise_the_report_says_that_nothing_was_found(store, test_size):
    space = {**LOGISTIC, "class_weights": ["none", "balanced"], "resamplers": ["none", "under"]}
    options = {"search_space": space, "trials": 6, "cv": 2, "test_size": test_size}
    fitted = search(gaussian_table(600, 0.1, shift=0), track=True, **options)
    text = text_of(report_of(store, fitted.run_id_))
    assert "What was chosen This model is no better than chance" in text
    assert "Did rebalancing help? Not measurably." in text
    description = store.get_run(fitted.run_id_).data.tags["mlflow.note.content"]
    assert description.startswith("This model is no better than chance")


@pytest.mark.parametrize("labels", [HOSTILE, [*HOSTILE, "<b>third"]])
def test_users_text_stays_text(store, labels):
    table, column = gaussian_table(300, 0.3), "<iframe src=x> `a`/../é"
    codes = np.where(table["target"], 0, 1 + np.arange(300) % (len(labels) - 1))
    table = table.assign(target=np.array(labels)[codes], **{column: HOSTILE * 150})
    fitted = search(table, subgroups=[column], cv=2, track=True)
    page, run = report_of(store, fitted.run_id_), store.get_run(fitted.run_id_).data
    for html in (page, fitted.overview_._repr_html_()):
        assert not {"img", "iframe"} & {tag for tag, _ in Parsed(html).elements}
        assert HOSTILE[0] in text_of(html)
    assert all(each in text_of(page) for each in (*labels, column))
    assert slider_of(page)[0]["label"] == HOSTILE[0]
    assert "<" not in run.tags["mlflow.note.content"]
    assert sum(key.endswith("/selection_rate") for key in run.metrics) == 2
    assert HOSTILE[0] in "".join(ElementTree.fromstring(fitted.plot("cost").svg()).itertext())


def test_an_external_model_gets_the_sections_that_need_no_search():
    outcomes, policy = outcomes_of([0, 0, 0, 1, 1, 0]), Policy()
    constant = Prediction(np.zeros(6), np.zeros(6, dtype=int))
    metrics = prefixed("eval", compute_metrics(outcomes, constant, policy))
    metrics |= prefixed("baseline", baseline_metrics(outcomes, outcomes, policy))
    rows = ScoredRows("evaluated", outcomes, constant, policy, None)
    model = ModelContext("theirs", ("ok", "bad"), metrics, "eval", rows, rows)
    breakdowns = break_down({"shop": list("aabbcc")}, outcomes, constant, policy)
    page = report_page(model, breakdowns).decode()
    assert sections(page) == ["results", "threshold", "curves", "subgroups"]
    assert "the model finds 0 of the 2 that are “bad” and misses 2" in text_of(page)
    assert "a small 2" in text_of(page)


def test_a_notebook_shows_the_summary_and_plots_and_keeps_no_rows():
    small, large = (search(gaussian_table(rows, 0.1), cv=2) for rows in (3000, 30_000))
    assert len(pickle.dumps(large)) < min(1.3 * len(pickle.dumps(small)), 300_000)
    revived = pickle.loads(pickle.dumps(large))
    assert "On 6,000 test rows" in text_of(revived._repr_html_())
    for name in revived.overview_.charts:
        assert ElementTree.fromstring(revived.plot(name)._repr_svg_()).tag.endswith("svg")
    assert set(revived.plot("roc").frame()["series"]) >= {"Test rows", "Chance"}
    with pytest.raises(InputError, match="Choose precision_recall, roc"):
        revived.plot("pie")


NO_CHANGE = ("none", "adasyn")


def trial(state="complete", score=0.5, shortfall=0.0, c=1, **choices):
    config = TrialConfig(Choice("logistic", {"C": c}))
    rank_key = SimpleNamespace(score=score, in_bag=np.full(50, score), shortfall=shortfall)
    config = replace(config, **{kind: Choice(name, {}) for kind, name in choices.items()})
    stats = SimpleNamespace(counts_after=[90, 10 if config.resampler.name in NO_CHANGE else 30])
    evaluated = SimpleNamespace(rank_key=rank_key)
    return SimpleNamespace(config=config, state=state, result=evaluated, stats=stats)


def test_a_resampler_that_changed_no_row_counts_as_untested():
    assert paired_trials([trial(), trial(resampler="adasyn")], REBALANCING, ranking_only=True) == {}


def test_only_trials_that_differ_in_one_rebalancing_method_are_paired():
    plain, smote = trial(), trial(resampler="smote")
    recalibrated = trial(resampler="over", calibration="beta")
    others = [trial(resampler="under", c=2), trial(resampler="smote", class_weight="balanced")]
    trials = [plain, smote, recalibrated, *others, trial("failed", resampler="enn")]
    assert paired_trials(trials, REBALANCING, ranking_only=False) == {
        ("resampler", "smote"): [(smote, plain)]
    }
    assert [name for _, name in paired_trials(trials, REBALANCING, ranking_only=True)] == [
        "over",
        "smote",
    ]


def test_a_gain_is_not_credited_to_survivors_or_to_a_missed_constraint():
    def finding(*rebalanced):
        pairs = [(each, trial()) for each in rebalanced]
        return measure_ablation("resampler", "smote", pairs, 1, 1).effect.finding

    assert finding(trial(score=0.6)) == "better"
    assert finding(trial(score=0.6), trial("pruned")) == "unclear"
    assert finding(trial(score=0.6, shortfall=0.1)) == "unclear"


@pytest.mark.slow
def test_the_command_in_the_report_repeats_the_study(cli, store, tmp_path):
    gaussian_table(300, 0.2).rename(columns={"x1": "it's $x; y"}).to_csv("a b.csv", index=False)
    options = [
        "--drop",
        "it's $x; y",
        "--cost-fp",
        1,
        "--cost-fn",
        3,
        "--cost-tp",
        -1,
        "--no-blend",
    ]
    options += ["--search-space", "linear", "--trials", 2, "--folds", 2, "--seed", 3, "--json"]
    first = cli("tune", "a b.csv", "--target", "target", *options).json
    command = text_of(re.search("<pre>.*</pre>", report_of(store, first["run_id"]))[0])
    again = cli(*shlex.split(command)[1:], "--json").json
    assert (again["metrics"], again["data"]) == (first["metrics"], first["data"])


def test_the_command_holds_no_secret_and_writes_a_file_for_what_it_has_no_argument_for():
    settings = Settings(
        data="https://me:hunter2@localhost/t.csv", target="y", search_space=LOGISTIC
    )
    command = repeat_command(settings, 7)
    assert "hunter2" not in command
    assert "--trials 7" in command
    *_, content, _, name = shlex.split(command.splitlines()[0])
    assert json.loads(content) == {"search_space": LOGISTIC}
    assert command.endswith(f"--config {name}")


def test_users_descriptions_and_edited_views_are_left_alone(store):
    run = Store().start_run(None, "study", {})
    for line in ("first", "second"):
        set_run_description(run, [line])
        assert store.get_run(run.id).data.tags["mlflow.note.content"].startswith(line)
    store.set_tag(run.id, "mlflow.note.content", "mine")
    store.set_experiment_tag(run.experiment_id, leaderboard.VIEW_TAG + view_key(run), "edited")
    set_run_description(run, ["third"])
    leaderboard.save_leaderboard(run, "study", Policy(), (0, 1))
    assert store.get_run(run.id).data.tags["mlflow.note.content"] == "mine"
    assert list(store.get_experiment(run.experiment_id).tags.values()) == ["edited"]


def test_a_link_never_holds_credentials():
    assert server_address("https://me:p@ss@localhost:8/ml/?token=x") == "https://localhost:8/ml"
    assert server_address("postgresql://me:pass@localhost/mlflow") is None
