"""Every option, once: the source of the command's options, YAML keys and estimator parameters."""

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
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


Property = Literal[
    "path",  # It may name a file, so it is found beside a config, and compared by its contents.
    "cost",  # It states what errors cost.
    "limit",  # It restricts the threshold.
    "two_classes",  # It needs a binary target.
    "training",  # It has no effect on a finished model.
    "threshold",  # It has no effect unless a threshold is being chosen.
    "stopping",  # It says when a study ends.
    "may_change",  # It may differ when a study is resumed, so it is logged as a tag, not a param.
    "not_repeated",  # It says where a study ran or when it stopped, and not what it did.
]

UI_HOST, UI_PORT = "127.0.0.1", 5000


def split_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return () if value is None else value


def split_kinds(value: Any) -> Any:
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
    default: Any,
    metavar: str,
    description: str,
    *properties: Property,
    parameter: str | None = None,
    **field: Any,
) -> Any:
    """Declares an option. `parameter` is its name in the estimator, if that is another one."""
    extra: dict[str, Any] = {"properties": list(properties), "parameter": parameter}
    return Field(default, title=metavar, description=description, json_schema_extra=extra, **field)


def options_with(*properties: Property) -> tuple[str, ...]:
    """Returns the names of a study's options that have any of these properties."""
    return tuple(
        name for name, extra in declarations().items() if {*properties} & {*extra["properties"]}
    )


def parameter_name(name: str) -> str:
    """Returns what the estimator calls an option."""
    return declarations()[name]["parameter"] or name


def declarations() -> dict[str, Any]:
    fields = Settings.model_fields.items()
    return {field.alias or name: field.json_schema_extra for name, field in fields}


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def describe(value: Any) -> Any:
    """A value that JSON has no form for."""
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
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validates, turning the first fault into a message about the option."""
        values = dict(values)
        if values.pop("no_header", False):
            values["header"] = False
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
            raise cause
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            closest = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"Did you mean {closest[0]!r}?" if closest else "See --help for the options."
            raise InputError(f"There is no option {name!r}. {hint}")
        reason = fault["msg"].replace("Input should", "it should")
        raise InputError(f"{flag_name(name)} is {fault['input']!r}, but {reason}.")


class ReadOptions(Options):
    """How a file is read. Each is needed only where the file is ambiguous."""

    header: bool | None = option(
        None, "", "Whether the first row names the columns. Without one they are column_1, ..."
    )
    sheet: str | None = option(None, "NAME", "The sheet of a workbook.")
    encoding: str | None = option(None, "NAME", "The text encoding, such as cp1250.")
    separator: str | None = option(None, "CHAR", "The character between cells.")
    decimal: Literal[".", ","] | None = option(None, ".|,", "The decimal mark.")
    date_order: Literal["dmy", "mdy"] | None = option(
        None, "dmy|mdy", "Whether 01/02/2024 has the day or the month first."
    )
    last_year: int | None = option(
        None, "YEAR", "The latest year that a two-digit year can mean.", ge=1900, le=2200
    )
    skip_last_rows: int | None = option(
        None, "N", "Rows to leave off the end, such as totals.", ge=0
    )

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
    """How a later table is read for a finished model."""

    no_check: bool = option(False, "", "Score the rows even if a column looks broken.")


class DecisionOptions(Options):
    """What a model's decisions are for."""

    objective: str | Callable[..., float] | None = option(
        None,
        "NAME",
        "ap, cost, roc_auc, f1, f_beta, log_loss, brier, balanced_accuracy, precision_at_k, or "
        "module:function. Default: cost with costs, what a limit leaves free, else ap.",
    )
    beta: float = option(2.0, "B", "How many times more recall counts in f_beta.", gt=0)
    k: int | None = option(
        None, "K", "For precision_at_k: alerts among the held-out rows.", "two_classes", ge=1
    )
    cost_fp: str | None = option(
        None, "COST", "Cost of a false alert: a number, a column, or 0.75*column.", "cost"
    )
    cost_fn: str | None = option(None, "COST", "Cost of a miss.", "cost")
    cost_tp: str | None = option(None, "COST", "Cost of a true alert. Default: 0.", "cost")
    cost_tn: str | None = option(None, "COST", "Cost of rightly passing a row. Default: 0.", "cost")
    cost_matrix: Any = option(
        None,
        "FILE",
        "CSV of costs: a row for each true class, a column for each predicted one.",
        "cost",
        "path",
    )
    cost_threshold: Literal["bayes", "empirical"] = option(
        "bayes",
        "bayes|empirical",
        "Decide by expected cost, or by the cheapest cut observed.",
        "threshold",
    )
    min_recall: float | None = option(
        None, "R", "Catch at least this share.", "limit", "two_classes", gt=0, le=1
    )
    min_precision: float | None = option(
        None, "P", "At least this share of alerts is right.", "limit", "two_classes", gt=0, le=1
    )
    max_fpr: float | None = option(
        None, "F", "Flag at most this share of the negatives.", "limit", "two_classes", gt=0, lt=1
    )
    max_alert_rate: float | None = option(
        None, "A", "Flag at most this share of all rows.", "limit", "two_classes", gt=0, lt=1
    )
    confidence: float = option(
        0.9,
        "C",
        "How sure it is that limits hold on new data; 0 promises nothing.",
        "threshold",
        ge=0,
        lt=1,
    )
    max_alerts: int | None = option(
        None, "N", "Alerts that can be reviewed in a period.", "limit", "two_classes", ge=1
    )
    per: str | None = option(
        None, "PERIOD", "That period: hour, day, week, 12h, or a number in --time's units.", "limit"
    )
    prevalence: float | None = option(
        None,
        "P",
        "The real share of positives, when the table was sampled.",
        "two_classes",
        gt=0,
        lt=1,
    )


class TableOptions(Options):
    """What the columns are."""

    target: str | None = option(None, "COL", "The column that holds the label.")
    positive: Any = option(
        None, "LABEL", "The class to find. Default: the rarer one.", parameter="pos_label"
    )
    drop: Names = option((), "COLS", "Columns that the model must not use.", "training")
    kinds: Kinds = option(
        {}, "COL=KIND,...", "Overrides: number, boolean, category, date or text.", "training"
    )
    weight: str | None = option(None, "COL", "How much each row counts.")
    subgroups: Names = option((), "COLS", "Columns to break the results down by.")
    group: str | None = option(None, "COL", "An entity that stays on one side of every split.")
    time: str | None = option(None, "COL", "Validate forward in this column's order.")
    gap: str | None = option(
        None,
        "PERIOD",
        "Time left between training and later rows, for labels that come late.",
        "training",
    )


class Settings(DecisionOptions, TableOptions, ReadOptions):
    """Everything that a study is told."""

    data: str | None = option(
        None, "DATA", "A table's path or MLflow artifact URI.", "path", "not_repeated"
    )
    folds: int = option(5, "N", "Cross-validation folds.", parameter="cv", ge=2, le=100)
    test_size: float = option(
        0.2, "SHARE", "Share held out for the one final evaluation; 0 for none.", ge=0, le=0.9
    )
    test_data: str | None = option(None, "FILE", "Held-out rows from a file of their own.", "path")
    search_space: str | dict[str, Any] = option(
        "default", "NAME|FILE", "default, fast, linear, classic, or a YAML file.", "path"
    )
    sampler: Literal["tpe", "random", "grid"] = option(
        "tpe", "tpe|random|grid", "How trials are proposed."
    )
    trials: int | None = option(
        None,
        "N",
        f"With neither limit: {DEFAULT_TRIALS} trials or {DEFAULT_SECONDS:g} seconds.",
        "stopping",
        "may_change",
        ge=1,
    )
    time_budget: float | None = option(
        None, "SECONDS", "For the whole command.", "stopping", "may_change", "not_repeated", gt=0
    )
    trial_timeout: float | None = option(
        None,
        "SECONDS",
        "Fail a trial after this. Default: half the budget, or an hour.",
        "may_change",
        gt=0,
    )
    no_prune: bool = option(False, "", "Finish every trial, however hopeless.")
    no_blend: bool = option(False, "", "Serve one trial, never a blend of the best.")
    seed: int = option(
        0, "N", "Fixes splits, proposals and fits.", parameter="random_state", ge=0, lt=2**32
    )
    jobs: int | None = option(
        None,
        "N",
        "Worker processes. Default: all cores, or the cluster's threads.",
        "may_change",
        parameter="n_jobs",
        ge=1,
    )
    scheduler: str | None = option(
        None,
        "ADDRESS",
        "Fit on this Dask cluster; `local` for this machine.",
        "may_change",
        "not_repeated",
    )
    resume: str | None = option(
        None,
        "RUN_ID",
        "Go on with this study, or extend it. Its stored options apply.",
        "not_repeated",
    )
    experiment: str | None = option(None, "NAME", "The MLflow experiment.")
    register_as: str | None = option(
        None,
        "NAME",
        "Register the model under this name, and promote it if it passes the gate.",
        "may_change",
        "not_repeated",
        alias="register",
    )

    def recorded(self) -> dict[str, Any]:
        """The options as plain values that are safe to log."""
        plain = json.loads(json.dumps(self.model_dump(by_alias=True), default=describe))
        return {k: redact(value) if isinstance(value, str) else value for k, value in plain.items()}

    @property
    def trial_limit(self) -> int | None:
        return DEFAULT_TRIALS if self.trials is None and self.time_budget is None else self.trials

    @property
    def time_limit(self) -> float | None:
        unlimited = self.trials is None and self.time_budget is None
        return DEFAULT_SECONDS if unlimited else self.time_budget
