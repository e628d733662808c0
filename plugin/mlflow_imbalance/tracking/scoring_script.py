"""Loads a model as a server would, when run as a script, with none of this package imported.

Standard input brings two pickles: the model's folder, and later the tables to score.
"""

import gc
import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    # Searching the libraries' objects for garbage slows both their import and the exit.
    gc.disable()
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model(pickle.load(sys.stdin.buffer))
    gc.freeze()
    gc.enable()
    predictions = [model.predict(table) for table in pickle.load(sys.stdin.buffer)]
    Path(sys.argv[1]).write_bytes(pickle.dumps(predictions))
