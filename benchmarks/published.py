"""Published figures, reproduced with this package's components. See docs/published.md.

python benchmarks/published.py WORK                   # the published set-ups
python benchmarks/published.py WORK --default-trials 30   # a default study on each split
"""

import argparse
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, precision_score, recall_score
from sklearn.model_selection import (
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from common import card_fraud_file, data_folder
from mlflow_imbalance import ImbalancedSearchCV

AUC_TOLERANCE, AP_TOLERANCE, SHARE_TOLERANCE = 0.02, 0.06, 0.03
LOGISTIC = {"logistic": {"C": 1, "scaling": "standard"}}
SUBSAMPLED_SVC = {"svc": {"C": 1, "gamma": 1, "scaling": "standard"}}
# scikit-learn's defaults for six columns; the built-in forests are otherwise regularised.
TREES = {"n_estimators": 100, "max_features": 1 / 3, "min_samples_leaf": 1, "criterion": "gini"}
REBALANCING = {
    "plain": {},
    "undersampled": {"resamplers": {"under": {"ratio": 1}}},
    "oversampled": {"resamplers": {"over": {"ratio": 1}}},
    "balanced": {"class_weights": "balanced"},
    "SMOTE": {"resamplers": {"smote": {"ratio": 1, "k_neighbors": 5}}},
}
LEARNERS = {
    "logistic": LOGISTIC,
    "forest": {"random_forest": TREES},
    "balanced bagging": {"balanced_bagging": TREES},
}
MAMMOGRAPHY = {
    ("logistic", "plain"): (0.920, 0.630),
    ("logistic", "undersampled"): (0.927, 0.527),
    ("logistic", "oversampled"): (0.917, 0.585),
    ("logistic", "balanced"): (0.918, 0.587),
    ("logistic", "SMOTE"): (0.919, 0.585),
    ("forest", "plain"): (0.939, 0.722),
    ("forest", "undersampled"): (0.951, 0.629),
    ("forest", "oversampled"): (0.926, 0.715),
    ("forest", "balanced"): (0.917, 0.701),
    ("forest", "SMOTE"): (0.946, 0.688),
    ("balanced bagging", "plain"): (0.957, 0.654),
}
# A study serves the mean of its fold models, except after forward folds: then it refits on all
# training rows, which is the one model that the lectures score.
ONE_FIT = TimeSeriesSplit(3)


@dataclass(frozen=True)
class Figure:
    name: str
    published: float
    ours: float
    tolerance: float

    @property
    def agrees(self):
        return abs(self.ours - self.published) <= self.tolerance


def split(table, target):
    return table.drop(columns=target), table[target]


def card_fraud(work):
    """The first training part, and the training and validation rows within it."""
    table = pd.read_csv(card_fraud_file(work)).drop(columns="Time")
    first, _ = train_test_split(table, test_size=0.3, random_state=111)
    parts = train_test_split(first, test_size=0.3, random_state=123)
    return [split(part, "Class") for part in (first, *parts)]


def adult():
    table = pd.read_csv(data_folder() / "raw" / "adult.csv")
    return [
        split(part, "income") for part in train_test_split(table, test_size=0.4, random_state=42)
    ]


def mammography():
    table = pd.read_parquet(data_folder() / "tuning" / "mammography.parquet")
    parts = train_test_split(table, stratify=table["target"], random_state=0)
    return [split(part, "target") for part in parts]


def as_in_lecture(classifier):
    return {"pipeline": {"use": make_pipeline(StandardScaler(), classifier)}}


def one_trial(learner, rebalancing, train, test=None, cv=ONE_FIT):
    return unfitted(learner, rebalancing, train[1], cv).fit(*train, test_data=test)


def unfitted(learner, rebalancing, y, cv):
    """Returns an uncalibrated search whose threshold matches 0.5 in the published model."""
    rare, common = sorted(y.value_counts())
    # A study corrects its probabilities for rebalancing, which maps 0.5 to the prevalence.
    costs = {"cost_fp": 1, "cost_fn": 1 if rebalancing == "plain" else common / rare}
    space = {"learners": learner, "calibrations": "none", **REBALANCING[rebalancing]}
    return ImbalancedSearchCV(
        search_space=space, trials=1, test_size=0, n_jobs=1, track=False, cv=cv, **costs
    )


def card_fraud_figures(work):
    first, train, validation = card_fraud(work)
    X, y = validation
    logistic = one_trial(LOGISTIC, "plain", train, validation)
    yield Figure("logistic, AP", 0.757, logistic.metrics_["test/average_precision"], AP_TOLERANCE)
    logistic = one_trial(as_in_lecture(LogisticRegression()), "plain", train, validation)
    yield Figure("logistic pipeline, AP", 0.757, logistic.metrics_["test/average_precision"], 0.001)
    cells = confusion_matrix(y, logistic.predict(X)).ravel()
    names = ("true negatives", "false positives", "false negatives", "true positives")
    for name, published, ours in zip(names, (59700, 8, 38, 64), cells, strict=True):
        yield Figure(f"logistic pipeline, {name}", published, ours, 1)
    alerts = logistic.predict_proba(X)[:, 1] >= 0.1
    yield Figure("at 0.1, recall", 0.76, recall_score(y, alerts), SHARE_TOLERANCE)
    yield Figure("at 0.1, precision", 0.77, precision_score(y, alerts), SHARE_TOLERANCE)
    svc = one_trial(SUBSAMPLED_SVC, "plain", train, validation)
    yield Figure("subsampled SVC, AP", 0.790, svc.metrics_["test/average_precision"], AP_TOLERANCE)
    for rebalancing, ap, recall in (("plain", 0.744, 0.60), ("balanced", 0.730, 0.89)):
        found = one_trial(LOGISTIC, rebalancing, first, cv=StratifiedKFold(5)).metrics_
        name = f"5-fold logistic, {rebalancing}"
        yield Figure(f"{name}, AP", ap, found["cv/average_precision"], AP_TOLERANCE)
        yield Figure(f"{name}, recall", recall, found["cv/recall"], SHARE_TOLERANCE)


def full_svc_figures(work):
    # Short forward folds leave one slow fit, the last.
    folds = [(range(end), range(end, end + 5000)) for end in (5000, 10_000)]
    svc = one_trial(as_in_lecture(SVC()), "plain", *card_fraud(work)[1:], folds)
    yield Figure("SVC on all rows, AP", 0.790, svc.metrics_["test/average_precision"], AP_TOLERANCE)


def by_sex(search, X, y):
    for sex in ("Female", "Male"):
        rows = X["sex"] == sex
        truth, alerts = y[rows] == ">50K", search.predict(X[rows]) == ">50K"
        yield sex, recall_score(truth, alerts), precision_score(truth, alerts)


def adult_figures():
    train, test = adult()
    search = one_trial(LOGISTIC, "balanced", train, test)
    for sex, recall, precision in by_sex(search, *test):
        yield Figure(f"{sex}, recall", {"Female": 0.66, "Male": 0.85}[sex], recall, SHARE_TOLERANCE)
        yield Figure(f"{sex}, precision", 0.57, precision, SHARE_TOLERANCE)


def mammography_figures(learner, rebalancing):
    auc, ap = MAMMOGRAPHY[learner, rebalancing]
    train, _ = mammography()
    found = one_trial(LEARNERS[learner], rebalancing, train, cv=StratifiedKFold(10)).metrics_
    yield Figure(f"{learner}, {rebalancing}, AUC", auc, found["cv/roc_auc"], AUC_TOLERANCE)
    yield Figure(f"{learner}, {rebalancing}, AP", ap, found["cv/average_precision"], AP_TOLERANCE)


def undersampled_mean_of_folds():
    """Averages the folds' APs, as the lecture does. A study pools their scores, for a lower AP."""
    (X, y), _ = mammography()
    search = unfitted(LOGISTIC, "undersampled", y, ONE_FIT)
    each = cross_val_score(search, X, y, cv=10, scoring="average_precision", error_score="raise")
    yield Figure("logistic, undersampled, mean AP of folds", 0.527, each.mean(), AP_TOLERANCE)


def every_figure(work):
    cross_validated = (figure for key in MAMMOGRAPHY for figure in mammography_figures(*key))
    return {
        "card fraud": card_fraud_figures(work),
        "adult": adult_figures(),
        "mammography": chain(undersampled_mean_of_folds(), cross_validated),
    }


def print_figures(studies):
    for table, figures in studies.items():
        for figure in figures:
            note = "" if figure.agrees else "beyond the tolerance"
            print(f"{table:12}{figure.name:40}{figure.published:8g}{figure.ours:11.3f} {note}")


def print_default_studies(work, tables, trials, jobs):
    splits = {"mammography": mammography, "adult": adult, "cards": lambda: card_fraud(work)[1:]}
    for table in tables:
        train, test = splits[table]()
        cv = StratifiedKFold(10) if table == "mammography" else 5
        search = ImbalancedSearchCV(trials=trials, cv=cv, n_jobs=jobs, track=False)
        search.fit(*train, test_data=test)
        print(f"\n== {table}\n{search.summary_}")
        print(*(f"{part} AUC {search.metrics_[f'{part}/roc_auc']:.3f}" for part in ("cv", "test")))
        for sex, recall, precision in by_sex(search, *test) if table == "adult" else ():
            print(f"{sex}: recall {recall:.3f}, precision {precision:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("work", type=Path, help="a folder for the card-fraud file")
    parser.add_argument("--default-trials", type=int, help="run default studies of this length")
    tables = ["mammography", "adult", "cards"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables, help="for those")
    parser.add_argument("--full-svc", action="store_true", help="fit SVC on all 139,554 rows")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.default_trials:
        print_default_studies(
            arguments.work, arguments.tables, arguments.default_trials, arguments.jobs
        )
    elif arguments.full_svc:
        print_figures({"card fraud": full_svc_figures(arguments.work)})
    else:
        print_figures(every_figure(arguments.work))
