"""What each kind of component supplies. See docs/architecture.md."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlflow_imbalance.components.ranges import Params, Range
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import CalibrationMap
from mlflow_imbalance.model.encoding import FeatureStep, View
from mlflow_imbalance.model.schema import Inputs, Schema
from mlflow_imbalance.model.scorers import Scorer


@dataclass(frozen=True)
class FitContext:
    """The rows that a component is about to be fitted on.

    Attributes
    ----------
    counts : Rows of each class.
    categorical : Columns of the matrix that hold category codes.
    width : Columns of the matrix.
    """

    counts: Ints
    categorical: Sequence[int]
    width: int
    seed: int


class IterativeLearner(ABC):
    """A learner that improves step by step, so that the folds can agree on when to stop."""

    last_stage: int
    patience: int

    @abstractmethod
    def start(self, matrix: Any, y: Ints, weight: Floats | None, validation: Any) -> None: ...

    @abstractmethod
    def advance(self) -> Floats:
        """Trains one more stage, and returns raw scores for the validation rows."""

    @abstractmethod
    def scorer(self, stage: int) -> Scorer:
        """The model as it was after `stage` stages."""


@dataclass(frozen=True)
class Learner:
    """A kind of classifier.

    Attributes
    ----------
    build : Makes an unfitted scikit-learn classifier, or `IterativeLearner`.
    view : The matrix that it is given, or a function of its settings that names one.
    export : Reduces the fitted classifier, given with its training matrix, to a scorer that is
        stored as data. Without it, the classifier is pickled.
    takes_class_weight : False where class weights would have no effect.
    balances_itself : It trains as if all classes were equally common.
    weighs_rows : Row weights scale its loss, where others turn them into random draws. Only then
        can a weighted sample stand in for the negatives of a large table.
    max_negatives : It is never given more rows of a common class than this.
    max_rows : Its training rows are thinned to this many.
    requires : A module that it needs, and the name of the extra that installs it.
    """

    build: Callable[[Params, FitContext], Any]
    settings: Mapping[str, Range] = field(default_factory=dict)
    view: View | Callable[[Params], View] = "standard"
    export: Callable[[Any, Any], Scorer] | None = None
    takes_class_weight: bool = True
    balances_itself: bool = False
    gives_log_odds: bool = True
    two_classes_only: bool = False
    weighs_rows: bool = False
    max_negatives: int | None = None
    max_rows: int | None = None
    requires: str | None = None

    def view_for(self, params: Params) -> View:
        return self.view(params) if callable(self.view) else self.view


@dataclass(frozen=True)
class Resampler:
    """One or more imbalanced-learn samplers, applied in turn.

    Attributes
    ----------
    steps : Each makes a sampler for the rows as they then are, or None to leave them.
    uses_distances : False for samplers that never look at the features.
    takes_codes : It gets category codes, named in `FitContext.categorical`, not one-hot columns.
    meets_ratio : The classes end up in exactly the ratio asked for.
    max_negatives : Common classes are thinned to this many rows first.
    """

    steps: Sequence[Callable[[Params, FitContext], Any]]
    settings: Mapping[str, Range] = field(default_factory=dict)
    uses_distances: bool = True
    takes_codes: bool = False
    meets_ratio: bool = False
    max_negatives: int | None = None


@dataclass(frozen=True)
class ClassWeight:
    """`of` gives each class's weight from the classes' total row weights."""

    of: Callable[[Params, Floats], Floats]
    settings: Mapping[str, Range] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingRows:
    """One fold's training rows, before any subsampling or resampling.

    `splitter.folds(outcomes, n)` gives inner folds that respect the study's groups and time.
    """

    schema: Schema
    inputs: Inputs
    outcomes: Outcomes
    splitter: Splitter


@dataclass(frozen=True)
class Features:
    """Generates columns for a trial's learner. It is fitted inside each fold, and stored.

    `fit` returns the step that is applied to new rows, and the training rows' own values. Where
    it uses the labels, those values must come from inner folds, as in `TargetEncoder`.
    """

    fit: Callable[[Params, TrainingRows], tuple[FeatureStep, Floats]] | None
    settings: Mapping[str, Range] = field(default_factory=dict)


@dataclass(frozen=True)
class Calibrator:
    """Fits a non-decreasing map from (raw scores, labels, row weights).

    Several classes are each calibrated against the rest, unless `fit_several` is given.
    """

    fit: Callable[[Floats, Ints, Floats], CalibrationMap]
    fit_several: Callable[[Floats, Ints, Floats], CalibrationMap] | None = None
    settings: Mapping[str, Range] = field(default_factory=dict)
