"""Search your own pipeline's parameters, with weights, resamplers and calibration around it.

The data is Alpaydin and Kaynak's handwritten digits, which scikit-learn bundles.
"""

import pandas as pd
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from mlflow_imbalance import ImbalancedSearchCV

X, digit = load_digits(return_X_y=True, as_frame=True)

search = ImbalancedSearchCV(
    # SVC has no predict_proba; its margin is calibrated.
    make_pipeline(PCA(), SVC()),
    param_distributions={
        "pca__n_components": [10, 20, 40],
        "svc__C": {"low": 0.1, "high": 30.0, "log": True},
    },
    search_space={
        "class_weights": ["none", "balanced"],
        "resamplers": {"none": None, "smote": {"ratio": [0.3, 1.0]}},
        "calibrations": ["sigmoid", "isotonic"],
    },
    trials=12,
).fit(X, digit == 8)

print(search.summary_)
print(search.best_params_)
trials = pd.DataFrame(search.cv_results_).sort_values("rank")
print(trials[["param_class_weight", "param_resampler", "average_precision", "log_loss"]].head())
