"""Ordinary tables that are easy to get wrong: sentinels, durations, short years, row names."""

import datetime
import shlex

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline as SamplingPipeline
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)

from mlflow_imbalance import ImbalancedSearchCV
from mlflow_imbalance.components.preprocessing import number_statistics
from mlflow_imbalance.components.search_space_file import space_document
from mlflow_imbalance.data.type_inference import infer_column
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io.files import read_table
from mlflow_imbalance.model.dates import parse_date, read_dates, years_of
from mlflow_imbalance.model.parsing import ScoringParser
from mlflow_imbalance.settings import ReadOptions
from support import gaussian_table, search

TABLE, NEW = gaussian_table(1500, 0.1, 2.2), gaussian_table(4000, 0.1, 2.2, seed=1)
NOW = datetime.date.today().year
SHORT = ["--target=target", "--search-space=linear", "--trials=1", "--folds=2", "--json"]


@pytest.mark.parametrize("learner", [*space_document("default")["learners"], "xgboost"])
@pytest.mark.parametrize(("sentinel", "share"), [(99_999_999, 0.02), (3.4e38, 0.02), (-999, 0.3)])
def test_a_sentinel_costs_the_other_rows_nothing(learner, sentinel, share):
    marked = np.random.default_rng(0).random(len(TABLE)) < share
    options = {"search_space": {"learners": [learner]}, "cv": 2, "test_size": 0}
    with_sentinel, with_missing = (
        search(TABLE.assign(x0=TABLE["x0"].mask(marked, value)), **options).score(
            NEW, NEW["target"]
        )
        for value in (sentinel, np.nan)
    )
    assert with_sentinel > with_missing - 0.04


@pytest.mark.parametrize("resampler", ["none", "smote"])
def test_a_sentinel_is_not_read_as_a_large_value(resampler):
    marked = TABLE.index % 25 == 0
    table = TABLE.assign(x0=TABLE["x0"].mask(marked, 99_999_999))
    space = {"learners": {"logistic": {"scaling": "standard"}}, "resamplers": [resampler]}
    probability = search(table, search_space=space).predict_proba(table)[marked, 1]
    assert probability.mean() == pytest.approx(table["target"][marked].mean(), abs=0.07)


@pytest.mark.parametrize("learner", ["random_forest", "lightgbm"])
def test_trees_keep_small_values_apart_in_a_column_of_many_magnitudes(learner):
    table = TABLE.assign(x0=10 ** (2.5 * -TABLE["x0"]))
    assert search(table, search_space={"learners": [learner]}, cv=2).metrics_["cv/roc_auc"] > 0.88


def years_read(name, years, **options):
    cells = pd.Series([f"16MAR{year % 100:02}" for year in years])
    column = infer_column(name, cells, ReadOptions(**options))
    return column, years_of(column.read(cells)).tolist()


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("date_of_birth", range(NOW - 99, NOW + 1)),
        ("dob", range(NOW - 97, NOW - 70)),
        ("since", range(NOW - 88, NOW - 20)),
        ("since", range(NOW - 96, NOW - 18)),
        ("since", range(NOW - 88, NOW - 65)),
        ("opened", range(NOW - 4, NOW + 1)),
        ("renewal", range(NOW - 2, NOW + 6)),
        ("maturity", range(NOW + 13, NOW + 34)),
    ],
)
def test_two_digit_years_get_the_century_that_fits_their_column(name, years):
    column, found = years_read(name, years)
    assert found == list(years)
    later = ScoringParser().parse([column], pd.DataFrame({name: [f"01JAN{years[1] % 100:02}"]}))
    assert years_of(later[name]).tolist() == [years[1]]


def test_a_century_that_cannot_be_told_is_asked_for():
    years = range(NOW - 3, NOW + 30)
    with pytest.raises(InputError, match=f"--last-year {NOW} or --last-year {NOW + 29}"):
        years_read("matures", years)
    assert years_read("matures", years, last_year=NOW + 29)[1] == list(years)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["4 days 02:14:35", "0 days 00:00:01.500000", "-1 days +23:00:00"], [353_675, 1.5, -3600]),
        (["4 days, 2:14:35", "1 day, 0:00:00", "0:05:00"], [353_675, 86_400, 300]),
        (["P4DT2H14M35S", "PT90M", "P1D"], [353_675, 5400, 86_400]),
        (["26:00:00", "0:10", "NA"], [93_600, 600, np.nan]),
    ],
)
def test_durations(cells, seconds):
    values = pd.Series(cells)
    column = infer_column("wait", values, ReadOptions())
    assert column.kind == "number"
    np.testing.assert_array_equal(column.read(values), seconds)


def test_whole_days_keep_their_unit_beside_other_durations():
    column = infer_column("wait", pd.Series(["4 days", "1 day", "12 days"]), ReadOptions())
    for later in (["1 days 12:00:00"], pd.to_timedelta(["36h"]), ["1.5"]):
        assert column.read(pd.Series(later)).tolist() == [1.5]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Sydney"])
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S %Z", "%Y-%m-%d %Z", "%d/%m/%Y %I:%M %p %Z"])
@pytest.mark.parametrize("rows", [20, 300])
def test_dates_with_the_name_of_their_zone(zone, form, rows):
    moments = pd.Series(pd.date_range("2024-01-31", periods=rows, freq="17D", tz=zone))
    values = moments.dt.strftime(form)
    column = infer_column("at", values, ReadOptions())
    assert column.read(values).tolist() == [moment.timestamp() for moment in moments]


@pytest.mark.parametrize("names", [range(1, 1501), [f"case {n}" for n in range(1500)]])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_header_that_leaves_out_the_row_names(cli, tmp_path, names, separator):
    path = tmp_path / "from_r.csv"
    TABLE.set_axis(names).to_csv(path, index_label=False, sep=separator)
    expected = pd.read_csv(path, sep=separator).reset_index(drop=True)
    pd.testing.assert_frame_equal(read_table(path, ReadOptions()).iloc[:, 1:], expected)
    assert list(cli("tune", path, *SHORT).json["data"]["features"]) == list(TABLE.columns[:-1])


def test_column_names_of_two_levels():
    features = TABLE.drop(columns="target")
    names = pd.MultiIndex.from_tuples([("a", "mean"), ("a", "max"), ("b", 1), ("b", 2), ("c", "")])
    nested = features.set_axis(names, axis=1)
    fitted = ImbalancedSearchCV(search_space="linear", trials=1, n_jobs=1, track=False)
    expected = fitted.fit(features, TABLE["target"]).predict_proba(features)
    np.testing.assert_array_equal(
        fitted.fit(nested, TABLE["target"]).predict_proba(nested), expected
    )
    assert list(fitted.feature_names_in_) == ["a_mean", "a_max", "b_1", "b_2", "c"]


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("t.dta", "Stata"),
        ("t.sav", "SPSS"),
        ("t.sas7bdat", "SAS"),
        ("t.arff", "ARFF"),
        ("t.txt", "ARFF"),
    ],
)
def test_another_programs_file_is_named_with_a_remedy(cli, tmp_path, name, named):
    if named == "ARFF":
        (tmp_path / name).write_text("% Made up.\n@relation t\n\n@attribute x numeric\n@data\n1\n")
    else:
        TABLE.to_stata(tmp_path / name)
    answer = cli("tune", name, *SHORT)
    assert (answer.status, named in answer.err, "save it as CSV" in answer.err) == (2, True, True)


def test_a_web_address_is_refused_with_a_command_that_a_shell_reads_correctly(cli):
    address = "http://127.0.0.1:9/claims.csv?month=1&year=2"
    answer = cli("tune", address, *SHORT)
    assert answer.status == 2
    assert shlex.split(answer.err.partition("as with: ")[2]) == ["curl", "-LO", address]


def test_a_mistyped_label_is_named(cli, tmp_path):
    labels = TABLE["target"].map({0: "all good", 1: "card fraud"})
    for rows in (1, 8):
        TABLE.assign(target=labels.mask(TABLE.index < rows, "card fruad")).to_csv(
            "t.csv", index=False
        )
        answer = cli("tune", "t.csv", *SHORT)
        if rows == 1:
            assert "'card fraud' mistyped" in answer.err
            assert "--positive 'card fraud'" in answer.err
        else:
            assert (
                "'card fruad', in 8 rows, is spelt almost like 'card fraud'"
                in answer.json["warnings"][0]
            )


def test_a_hint_about_a_column_can_be_pasted_into_a_shell():
    with pytest.raises(InputError, match=r"--kinds 'size \(cm\)=category'"):
        infer_column("size (cm)", pd.Series(["1.5", "2.5", "about 3", "4.5"]), ReadOptions())


def by_dtype():
    numbers = make_pipeline(SimpleImputer(missing_values=np.nan), StandardScaler())
    return ColumnTransformer(
        [
            ("numbers & more", numbers, make_column_selector(dtype_include=np.number)),
            ("levels", OneHotEncoder(handle_unknown="ignore"), ["size", "colour"]),
        ]
    )


PIPELINES = {
    "one-hot": (make_pipeline(OneHotEncoder(), LogisticRegression()), {}),
    "ordinal": (
        make_pipeline(
            OrdinalEncoder(dtype=np.int32, categories=[np.array(["l", "s"]), ["blue", "red"]]),
            HistGradientBoostingClassifier(max_iter=5, interaction_cst=[{0}, {1}]),
        ),
        {},
    ),
    "step names": (
        Pipeline(
            [
                ("prepare/all", by_dtype()),
                ("model (l2)", LogisticRegression(class_weight={0: 1, 1: np.float64(2)})),
            ]
        ),
        {
            "model (l2)__C": [0.5, 2.0],
            "prepare/all__numbers & more__simpleimputer__strategy": ["mean", "median"],
        },
    ),
    "functions": (
        make_pipeline(
            by_dtype(),
            FunctionTransformer(np.tanh),
            FunctionTransformer(lambda x: x),
            SelectKBest(k=3),
            KBinsDiscretizer(dtype=np.float32),
            LogisticRegression(),
        ),
        {"functiontransformer-1__func": [np.tanh, np.arcsinh]},
    ),
    "steps as choices": (
        Pipeline(
            [
                ("encode", TargetEncoder()),
                ("scale", "passthrough"),
                ("model", VotingClassifier([("a", LogisticRegression())], voting="soft")),
            ]
        ),
        {"scale": [StandardScaler(), "passthrough"]},
    ),
    "sampler": (
        SamplingPipeline(
            [
                ("prepare", by_dtype()),
                ("smote", SMOTE(random_state=np.random.RandomState(0))),
                ("model", LogisticRegression()),
            ]
        ),
        {},
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_real_pipeline_is_fitted_logged_and_resumed(store, name):
    import mlflow

    estimator, ranges = PIPELINES[name]
    table = TABLE[:400].assign(
        size=np.where(TABLE["x0"][:400] > 1.2, "l", "s"),
        colour=np.where(TABLE["x1"][:400] > 0, "red", "blue"),
    )
    table = (
        table[["size", "colour", "target"]]
        if name in ("one-hot", "ordinal", "steps as choices")
        else table
    )
    options = {"estimator": estimator, "param_distributions": ranges, "track": True, "cv": 2}
    begun = search(table, **options)
    fitted = search(table, **options, resume=begun.run_id_, trials=2)

    rows = table.drop(columns="target")
    served = mlflow.pyfunc.load_model(fitted.model_uri_).predict(rows)["probability"]
    np.testing.assert_allclose(served, fitted.predict_proba(rows)[:, 1])
    assert fitted.metrics_["cv/roc_auc"] > 0.7


def test_a_second_mode_is_not_an_outlier():
    random = np.random.default_rng(0)
    large, z = random.random(len(TABLE)) < 0.3, random.normal(size=len(TABLE))
    table = pd.DataFrame({"x": np.where(large, 1000 + 100 * z, 20 * random.random(len(z)))})
    fitted = search(table.assign(target=large & (z > 0.5)))
    assert fitted.metrics_["test/average_precision"] > 0.9


def test_a_column_that_is_constant_in_the_sampled_rows_is_not_switched_off():
    statistics = number_statistics(np.zeros((100, 1)))
    assert statistics.scaled(np.array([[0.0], [300.0]]), squash=False).ravel().tolist() == [0, 300]


@pytest.mark.parametrize("form", ["%d%b%Y:%H:%M:%S", "%a %b %d %H:%M:%S UTC %Y"])
def test_times_as_sas_and_java_write_them(form):
    moments = pd.Series(pd.date_range("2024-01-31", periods=100, freq="7h"))
    values = pd.concat([moments.dt.strftime(form), pd.Series(["0000-00-00 00:00:00"])])
    found = infer_column("at", values, ReadOptions()).read(values)
    np.testing.assert_array_equal(found, [*(moment.timestamp() for moment in moments), np.nan])


def test_a_header_that_lacks_its_last_name_is_not_taken_for_rs(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + TABLE.iloc[:, :3].to_csv(index=False, header=False))
    with pytest.raises(InputError, match="3 cells"):
        read_table(tmp_path / "t.csv", ReadOptions())


def test_numbered_columns_are_found_by_their_numbers():
    table = TABLE.set_axis([*range(5), "target"], axis=1)
    features = pd.DataFrame(table.iloc[:, :5].to_numpy())
    fitted = ImbalancedSearchCV(search_space="linear", trials=1, n_jobs=1, track=False)
    expected = fitted.fit(features, table["target"]).predict_proba(features)
    for order in ([4, 3, 2, 1, 0], [2, 0, 1, 4, 3]):
        np.testing.assert_array_equal(fitted.predict_proba(features[order]), expected)
    with pytest.raises(InputError, match="two columns named 0"):
        fitted.predict(features[[0, 0, 1, 2, 3]])


def test_a_pipeline_gets_words_and_numbered_categories_as_the_table_has_them():
    member, grade = np.where(TABLE["x0"] > 1.2, "yes", "no"), np.digitize(TABLE["x1"], [0, 1])
    table = TABLE[["target"]].assign(member=member, grade=pd.Categorical(grade))
    pipeline = make_pipeline(
        OneHotEncoder(categories=[["no", "yes"], [0, 1, 2]]), LogisticRegression()
    )
    assert search(table, estimator=pipeline).metrics_["cv/roc_auc"] > 0.8


def test_a_no_break_space_makes_no_second_level():
    values = pd.Series(["New York", "New York", "New\u00a0York", "A 1", "A 1", "A\u00a01"])
    assert (
        infer_column("city", values, ReadOptions()).read(values).tolist()
        == ["New York"] * 3 + ["A 1"] * 3
    )


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.strftime("%Y-%m-%d %H:%M:%S.000 America/New_York"),
        lambda t: t.isoformat() + "[America/New_York]",
        lambda t: t.tz_convert("UTC").strftime("%d-%b-%y %I.%M.%S.000000 %p").upper(),
        lambda t: t.strftime("%d-%b-%y %I.%M.%S.000000 %p %z").upper(),
    ],
    ids=["Trino", "Java", "Oracle", "Oracle with an offset"],
)
def test_a_database_s_timestamps_are_read(write):
    moments = pd.date_range("2023-01-05", periods=40, freq="217h", tz="America/New_York")
    read = read_dates(pd.Series([*map(write, moments), None], dtype="str"), None)
    np.testing.assert_array_equal(read, [*(each.timestamp() for each in moments), np.nan])


def test_an_unknown_zone_is_not_a_date():
    assert parse_date("2023-01-05 09:30 Europe/Atlantis", "dmy") is None
