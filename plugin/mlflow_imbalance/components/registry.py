"""Lists the built-in components, under the section of a search space that names them."""

from collections.abc import Mapping
from typing import Any

from mlflow_imbalance.components.base import Calibrator, ClassWeight, Features, Learner, Resampler
from mlflow_imbalance.components.boosting import BOOSTERS
from mlflow_imbalance.components.calibrators import CALIBRATORS
from mlflow_imbalance.components.class_weights import CLASS_WEIGHTS
from mlflow_imbalance.components.features import FEATURES
from mlflow_imbalance.components.forests import FORESTS
from mlflow_imbalance.components.linear import LOGISTIC_LEARNER
from mlflow_imbalance.components.mlp import MLP_LEARNER
from mlflow_imbalance.components.resamplers import RESAMPLERS
from mlflow_imbalance.components.svm import SVC_LEARNER

LEARNERS = {"logistic": LOGISTIC_LEARNER, "svc": SVC_LEARNER, "mlp": MLP_LEARNER}
LEARNERS |= BOOSTERS | FORESTS
SECTIONS: dict[str, tuple[str, Mapping[str, Any], type]] = {
    "learners": ("learner", LEARNERS, Learner),
    "class_weights": ("class_weight", CLASS_WEIGHTS, ClassWeight),
    "resamplers": ("resampler", RESAMPLERS, Resampler),
    "calibrations": ("calibration", CALIBRATORS, Calibrator),
    "features": ("features", FEATURES, Features),
}
