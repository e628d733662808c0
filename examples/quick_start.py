"""Find the eights among Alpaydin and Kaynak's handwritten digits, which scikit-learn bundles.

Afterwards, `mlflow-imbalance ui` in the same folder shows every trial.
"""

import mlflow
from sklearn.datasets import load_digits

from mlflow_imbalance import ImbalancedSearchCV

X, digit = load_digits(return_X_y=True, as_frame=True)
search = ImbalancedSearchCV(trials=15).fit(X, digit == 8)
print(search.summary_)

model = mlflow.pyfunc.load_model(search.model_uri_)
print(model.predict(X[5:10]))
