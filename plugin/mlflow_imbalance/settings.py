"""Declares every option once, for the command line, YAML configs and the estimator."""

import codecs
import difflib
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.redaction import redact

DEFAULT_TRIALS = 50
DEFAULT_SECONDS = 300.0
TRIALS_HELP = (
    "Stop after N trials. Without this or --time-budget, a study stops after "
    f"{DEFAULT_TRIALS} trials or {DEFAULT_SECONDS:g} seconds, whichever comes first."
)
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


Property = Literal[
    "path",  # It may name a file, so it is found beside a config, and compared by its contents.
    "cost",  # It states what errors cost.
    "constraint",  # It constrains the threshold.
    "two_classes",  # It needs a binary target.
    "training",  # It has no effect on a finished model.
    "threshold",  # It has no effect unless a threshold is being chosen.
    "stopping",  # It says when a study ends.
    "may_change",  # It may differ when a study is resumed, so it is logged as a tag, not a param.
    "not_repeated",  # It says where a study ran or when it stopped, and not what it did.
]

UI_HOST, UI_PORT = "127.0.0.1", 5000


def split_names(value: Any) -> Any:
    """Splits comma-separated text into names. Sequences are returned as they are."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return () if value is None else value


def split_kinds(value: Any) -> Any:
    """Parses `column=kind,...` into a dict. Mappings are returned as they are."""
    if not isinstance(value, str):
        return value or {}
    pairs = (pair.rpartition("=") for pair in split_names(value))
    return {name.strip(): kind.strip() for name, _, kind in pairs}


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]

Kinds = Annotated[
    dict[str, Literal["number", "boolean", "category", "date", "text"]],
    BeforeValidator(split_kinds),
]


def option(
    default: Any, metavar: str, *properties: Property, parameter: str | None = None, **field: Any
) -> Any:
    """Declares an option. The docstring under its field is its text in `--help`.

    `parameter` is the option's name in the estimator, if that is different.
    """
    extra: dict[str, Any] = {"properties": list(properties), "parameter": parameter}
    return Field(default, title=metavar, json_schema_extra=extra, **field)


def options_with(*properties: Property) -> tuple[str, ...]:
    """Returns the names of a study's options that have any of these properties."""
    return tuple(
        name for name, extra in declarations().items() if {*properties} & {*extra["properties"]}
    )


def parameter_name(name: str) -> str:
    """Returns what the estimator calls an option."""
    return declarations()[name]["parameter"] or name


def declarations() -> dict[str, Any]:
    """Returns the properties and the estimator's parameter name of each option of a study."""
    fields = Settings.model_fields.items()
    return {field.alias or name: field.json_schema_extra for name, field in fields}


def flag_name(field: str) -> str:
    """Returns an option as it is typed: `--min-recall` for `min_recall`."""
    return "--" + field.replace("_", "-")


def json_default(value: Any) -> Any:
    """Returns a JSON-serialisable substitute for a value, for use as `json.dumps`'s `default`."""
    # Classes come first: `np.float64` has a `tolist` too.
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', None)}:{value.__qualname__}"
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("index")
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return repr(value)


class Options(BaseModel):
    """Holds an immutable, validated set of options."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validates the values, and raises an `InputError` that names the first invalid option."""
        values = dict(values)
        if values.pop("no_header", False):
            values["header"] = False
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
            raise cause
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            closest = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"Did you mean {closest[0]!r}?" if closest else "See --help for the options."
            raise InputError(f"There is no option {name!r}. {hint}")
        reason = problem["msg"].replace("Input should", "it should")
        raise InputError(f"{flag_name(name)} is {problem['input']!r}, but {reason}.")


class ReadOptions(Options):
    """Says how to read a file. Each option is needed only where the file is ambiguous."""

    header: bool | None = option(None, "")
    """Whether the first row names the columns. If not, they are column_1, column_2, ..."""
    sheet: str | None = option(None, "NAME")
    """The sheet to read from an Excel workbook."""
    encoding: str | None = option(None, "NAME")
    """The text encoding, such as cp1250."""
    separator: str | None = option(None, "CHAR")
    """The delimiter: one character, tab or space."""
    decimal: Literal[".", ","] | None = option(None, ".|,")
    """The decimal mark in numbers."""
    date_order: Literal["dmy", "mdy"] | None = option(None, "dmy|mdy")
    """Whether 01/02/2024 has the day or the month first."""
    last_year: int | None = option(None, "YEAR", ge=1900, le=2200)
    """The latest year that a two-digit year can mean."""
    skip_last_rows: int | None = option(None, "N", ge=0)
    """Ignore the last N rows of the file, such as totals."""

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        if given is None:
            return None
        separator = SEPARATOR_NAMES.get(given, given)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise InputError(f"--separator must be one character, 'tab' or 'space', not {given!r}.")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(name or "utf-8").name)
        except LookupError:
            raise InputError(
                f"--encoding {name!r} is unknown. Use a name such as utf-8 or cp1251."
            ) from None
        return name


class BatchOptions(ReadOptions):
    """Says how to read and check new data for a trained model."""

    no_check: bool = option(False, "")
    """Score the rows even if a column looks broken compared with the training data."""


class DecisionOptions(Options):
    """Says what a model's decisions are for: the objective, costs and constraints."""

    objective: str | Callable[..., float] | None = option(None, "NAME")
    """The metric to optimise: ap (average precision), cost, roc_auc, f1, f_beta, log_loss, brier,
    balanced_accuracy, precision, recall, precision_at_k, or your own module:function.

    \b
    The default is the first that applies:
    - cost, if costs are given;
    - precision, with --min-recall but no
      --min-precision;
    - recall, with --min-precision, --max-fpr,
      --max-alert-rate or --max-alerts;
    - ap, otherwise.
    """
    beta: float = option(2.0, "B", gt=0)
    """For --objective f_beta: recall counts B times as much as precision."""
    k: int | None = option(None, "K", "two_classes", ge=1)
    """For precision_at_k: the number of top-ranked test rows."""
    cost_fp: str | None = option(None, "COST", "cost")
    """Cost of a false positive: a number, a column, or 0.75*column."""
    cost_fn: str | None = option(None, "COST", "cost")
    """Cost of a false negative, written like --cost-fp."""
    cost_tp: str | None = option(None, "COST", "cost")
    """Cost of a true positive. A gain is a negative cost. Default: 0."""
    cost_tn: str | None = option(None, "COST", "cost")
    """Cost of a true negative. Default: 0."""
    cost_matrix: Any = option(None, "FILE", "cost", "path")
    """A CSV of costs, with a row for each true class and a column for each predicted one."""
    cost_threshold: Literal["bayes", "empirical"] = option("bayes", "bayes|empirical", "threshold")
    """How costs set the threshold: bayes minimises the expected cost, and empirical takes the
    threshold that was cheapest in cross-validation."""
    min_recall: float | None = option(None, "R", "constraint", "two_classes", gt=0, le=1)
    """Constraint: find at least this share of the positives, such as 0.8."""
    min_precision: float | None = option(None, "P", "constraint", "two_classes", gt=0, le=1)
    """Constraint: at least this share of the predicted positives must be correct."""
    max_fpr: float | None = option(None, "F", "constraint", "two_classes", gt=0, lt=1)
    """Constraint: predict positive for at most this share of the negatives (the false-positive
    rate)."""
    max_alert_rate: float | None = option(None, "A", "constraint", "two_classes", gt=0, lt=1)
    """Constraint: predict positive for at most this share of all rows."""
    confidence: float = option(0.9, "C", "threshold", ge=0, lt=1)
    """The confidence with which the four constraints above must hold on new data. Rows are held
    back from training to guarantee it; 0 holds none back and gives no guarantee."""
    max_alerts: int | None = option(None, "N", "constraint", "two_classes", ge=1)
    """How many alerts (predicted positives) can be reviewed in each --per period."""
    per: str | None = option(None, "PERIOD", "constraint")
    """The period for --max-alerts: hour, day, week, 12h, or a number in the units of --time."""
    prevalence: float | None = option(None, "P", "two_classes", gt=0, lt=1)
    """The share of positives in production, if sampling has changed it in the table."""


class TableOptions(Options):
    """Says what role each column has."""

    target: str | None = option(None, "COL")
    """The column with the labels to predict."""
    positive: Any = option(None, "LABEL", parameter="pos_label")
    """The positive class. Default: the rarer of two."""
    drop: Names = option((), "COLS", "training")
    """Comma-separated columns not to use as features."""
    kinds: Kinds = option({}, "COL=KIND,...", "training")
    """Override the detected type of columns: number, boolean, category, date or text."""
    weight: str | None = option(None, "COL")
    """The column of sample weights."""
    subgroups: Names = option((), "COLS")
    """Also report metrics for each value of these columns."""
    group: str | None = option(None, "COL")
    """A column, such as a customer id, whose rows are kept together in every split."""
    time: str | None = option(None, "COL")
    """The column that dates each row. Studies train on earlier rows and test on later ones."""
    gap: str | None = option(None, "PERIOD", "training")
    """With --time: the time to leave between training and validation or test rows, such as 30D, for
    labels that arrive late."""


class Settings(DecisionOptions, TableOptions, ReadOptions):
    """Holds all the options of a study."""

    data: str | None = option(None, "DATA", "path", "not_repeated")
    """A table's path or MLflow artifact URI."""
    folds: int = option(5, "N", parameter="cv", ge=2, le=100)
    """The number of cross-validation folds."""
    test_size: float = option(0.2, "SHARE", ge=0, le=0.9)
    """The share of rows held out as the test set; 0 for none."""
    test_data: str | None = option(None, "FILE", "path")
    """A file to use as the test set."""
    search_space: str | dict[str, Any] = option("default", "NAME|FILE", "path")
    """The models to try: a preset (default, fast, linear or classic) or a YAML file."""
    sampler: Literal["tpe", "random", "grid"] = option("tpe", "tpe|random|grid")
    """How trials are chosen. tpe is Optuna's Bayesian optimisation."""
    trials: int | None = option(None, "N", "stopping", "may_change", ge=1, description=TRIALS_HELP)
    time_budget: float | None = option(
        None, "SECONDS", "stopping", "may_change", "not_repeated", gt=0
    )
    """The time limit for the whole command."""
    trial_timeout: float | None = option(None, "SECONDS", "may_change", gt=0)
    """Fail a trial that runs for longer. Default: half of the time budget, or else an hour."""
    no_prune: bool = option(False, "")
    """Do not stop unpromising trials early."""
    no_blend: bool = option(False, "")
    """Use the best single trial, never an ensemble of the best."""
    no_refit: bool = option(False, "", "may_change")
    """Serve the tested model itself, and do not fit it again on all rows."""
    seed: int = option(0, "N", parameter="random_state", ge=0, lt=2**32)
    """The random seed for splits, the sampler and training."""
    jobs: int | None = option(None, "N", "may_change", parameter="n_jobs", ge=1)
    """The number of worker processes. Default: all cores, or the Dask cluster's threads."""
    scheduler: str | None = option(None, "ADDRESS", "may_change", "not_repeated")
    """Run trials on the Dask cluster at this address; `local` means this machine."""
    resume: str | None = option(None, "RUN_ID", "not_repeated")
    """Continue or extend this study, with the options that it stored."""
    experiment: str | None = option(None, "NAME")
    """The MLflow experiment. Default: MLflow's current one, or mlflow-imbalance."""
    register_as: str | None = option(None, "NAME", "may_change", "not_repeated", alias="register")
    """Register the model under this name, and make it the champion if it passes the checks of
    `promote`."""

    def recorded(self) -> dict[str, Any]:
        """Returns the options as JSON values with secrets redacted, so that they can be logged."""
        plain = json.loads(json.dumps(self.model_dump(by_alias=True), default=json_default))
        return {k: redact(value) if isinstance(value, str) else value for k, value in plain.items()}

    @property
    def trial_limit(self) -> int | None:
        """Returns the most trials to run, or None if only time limits the study."""
        return DEFAULT_TRIALS if self.trials is None and self.time_budget is None else self.trials

    @property
    def time_limit(self) -> float | None:
        """Returns the most seconds to run for, or None if only trials limit the study."""
        unlimited = self.trials is None and self.time_budget is None
        return DEFAULT_SECONDS if unlimited else self.time_budget
