"""Promote a model, serve it, give it new costs without training, and roll back.

    python examples/lifecycle.py [PORT]

The data is Alpaydin and Kaynak's handwritten digits, which scikit-learn bundles.
"""

import json
import subprocess
import sys

import psutil
import requests
from sklearn.datasets import load_digits

NAME, PORT = "eights", sys.argv[1] if sys.argv[1:] else "5001"
CHAMPION = f"models:/{NAME}@champion"


def imbalance(command):
    print(f"$ mlflow-imbalance {command}", flush=True)
    return json.loads(subprocess.check_output(["mlflow-imbalance", *command.split(), "--json"]))


def ask_a_server(rows):
    serve = f"mlflow models serve -m {CHAMPION} --env-manager local --port {PORT}"
    server, session = psutil.Popen(serve.split()), requests.Session()
    # The server takes a few seconds to start listening.
    patience = requests.adapters.Retry(300, backoff_factor=0.5, backoff_max=1)
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=patience))
    try:
        request = {"dataframe_records": rows.to_dict("records")}
        return session.post(f"http://127.0.0.1:{PORT}/invocations", json=request).json()
    finally:
        for process in [*server.children(recursive=True), server]:
            process.terminate()


study = imbalance("tune demo:digits --target digit --search-space fast --trials 3")
print(imbalance(f"promote {study['model_uri']} --name {NAME}")["verdict"])
print(ask_a_server(load_digits(as_frame=True).data[7:9]))

cautious = imbalance(f"retune {CHAMPION} --cost-fp 1 --cost-fn 50")
# 35 held-out eights may be too few to prove a gain, so this change of policy is forced.
print(imbalance(f"promote {cautious['model_uri']} --name {NAME} --force")["verdict"])
print(imbalance(f"rollback {NAME}"))
