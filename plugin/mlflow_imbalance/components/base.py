"""Defines what each kind of component supplies. See docs/architecture.md."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlflow_imbalance.components.ranges import Params, Range
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import CalibrationMap
from mlflow_imbalance.model.encoding import View
from mlflow_imbalance.model.feature_steps import FeatureStep
from mlflow_imbalance.model.schema import Inputs, Schema
from mlflow_imbalance.model.scorers import Scorer


@dataclass(frozen=True)
class FitContext:
    """Describes the rows that a component is about to be fitted on.

    Attributes
    ----------
    counts : The number of rows of each class.
    categorical : The columns of the matrix that hold category codes.
    width : The number of columns of the matrix.
    """

    counts: Ints
    categorical: Sequence[int]
    width: int
    seed: int


class IterativeLearner(ABC):
    """Trains in stages, so that all folds can be stopped early at the same stage.

    Training ends at `last_stage`, or after about `patience` stages without improvement.
    """

    last_stage: int
    patience: int

    @abstractmethod
    def start(self, matrix: Any, y: Ints, weight: Floats | None, validation: Any) -> None:
        """Takes the training rows, and the validation matrix that `advance` scores."""

    @abstractmethod
    def advance(self) -> Floats:
        """Trains one more stage, and returns raw scores for the validation rows."""

    @abstractmethod
    def scorer(self, stage: int) -> Scorer:
        """Returns the model as it was after `stage` stages."""


@dataclass(frozen=True)
class Learner:
    """Describes a kind of classifier.

    Attributes
    ----------
    build : Makes an unfitted scikit-learn classifier, or `IterativeLearner`.
    settings : The range to search for each hyperparameter.
    view : The encoding of the matrix that it is given, or a function of its settings that names
        one.
    export : Reduces the fitted classifier, given with its training matrix, to a scorer that is
        stored as data. Without it, the classifier is pickled.
    takes_class_weight : False where class weights would have no effect.
    balances_itself : It trains as if all classes were equally common.
    gives_log_odds : Its scores are log-odds, so the prior shift from rebalancing can be undone.
    weighs_rows : Row weights scale its loss, where other learners turn them into random draws. Only
        then can a weighted sample replace the negatives of a large table.
    max_negatives : It is never given more rows of a common class than this.
    max_rows : Its training rows are subsampled to this many.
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
    """Describes one or more imbalanced-learn samplers, applied in turn.

    Attributes
    ----------
    steps : Each makes a sampler for the rows as they then are, or returns None to leave them.
    uses_distances : False for samplers that never look at the features.
    takes_codes : It gets category codes, named in `FitContext.categorical`, not one-hot columns.
    meets_ratio : The classes end up in exactly the ratio asked for.
    max_negatives : Common classes are first subsampled to this many rows.
    """

    steps: Sequence[Callable[[Params, FitContext], Any]]
    settings: Mapping[str, Range] = field(default_factory=dict)
    uses_distances: bool = True
    takes_codes: bool = False
    meets_ratio: bool = False
    max_negatives: int | None = None


@dataclass(frozen=True)
class ClassWeight:
    """Describes a class weighting. `of` maps the classes' total row weights to their weights."""

    of: Callable[[Params, Floats], Floats]
    settings: Mapping[str, Range] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingRows:
    """Holds one fold's training rows, before any subsampling or resampling.

    `splitter.folds(outcomes, n)` gives inner folds that respect the study's groups and time.
    """

    schema: Schema
    inputs: Inputs
    outcomes: Outcomes
    splitter: Splitter
    labels: tuple[Any, ...]


@dataclass(frozen=True)
class Features:
    """Generates columns for a trial's learner. It is fitted inside each fold, and stored.

    `fit` returns the step that is applied to new rows, and the training rows' own values. Where
    it uses the labels, those values must come from inner folds, as in `TargetEncoder`.

    Attributes
    ----------
    suits : Tells whether a table has the columns that it needs. If not, it is not searched.
    needs_inner_folds : It is not searched if a fold's training rows are too few to split again.
    """

    fit: Callable[[Params, TrainingRows], tuple[FeatureStep, Floats]] | None
    settings: Mapping[str, Range] = field(default_factory=dict)
    suits: Callable[[TrainingRows], bool] | None = None
    needs_inner_folds: bool = False


@dataclass(frozen=True)
class Calibrator:
    """Fits a non-decreasing map to probabilities, from (raw scores, labels, row weights).

    With more than two classes, each is calibrated against the rest unless `fit_several` is given.
    """

    fit: Callable[[Floats, Ints, Floats], CalibrationMap]
    fit_several: Callable[[Floats, Ints, Floats], CalibrationMap] | None = None
    settings: Mapping[str, Range] = field(default_factory=dict)
