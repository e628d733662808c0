"""Promote a model, serve it, give it new costs without training, and roll back.

    python examples/lifecycle.py [PORT]

The data is Alpaydin and Kaynak's handwritten digits, which scikit-learn bundles.
"""

import sys

import psutil
import requests
from sklearn.datasets import load_digits

from mlflow_imbalance import ImbalancedSearchCV, evaluate, history, promote, retune, rollback

NAME, PORT = "eights", sys.argv[1] if sys.argv[1:] else "5001"
CHAMPION = f"models:/{NAME}@champion"


def predict_with_server(rows):
    serve = f"mlflow models serve -m {CHAMPION} --env-manager local --port {PORT}"
    server, session = psutil.Popen(serve.split()), requests.Session()
    # The server takes a few seconds to start listening.
    retries = requests.adapters.Retry(300, backoff_factor=0.5, backoff_max=1)
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
    try:
        request = {"dataframe_records": rows.to_dict("records")}
        return session.post(f"http://127.0.0.1:{PORT}/invocations", json=request).json()
    finally:
        for process in [*server.children(recursive=True), server]:
            process.terminate()


X, digit = load_digits(return_X_y=True, as_frame=True)
table = X.assign(digit=digit.map(lambda value: "eight" if value == 8 else "other"))
train, new = table[:1300], table[1300:]

search = ImbalancedSearchCV(search_space="fast", trials=3).fit(train[X.columns], train["digit"])
print(promote(search.model_uri_, NAME, data=new, target="digit"))
print(evaluate(CHAMPION, new, target="digit"))
print(predict_with_server(X[7:9]))

cautious = retune(CHAMPION, cost_fp=1, cost_fn=50)
# The new rows may have too few eights to show a significant gain, so this change is forced.
print(promote(cautious.model_uri, NAME, data=new, target="digit", force=True))
print(rollback(NAME))
print(history(NAME))
