"""Run as a script: loads a model as a server would, with none of this package imported."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    import mlflow.pyfunc

    folder, questions, answers = sys.argv[1:]
    model = mlflow.pyfunc.load_model(folder)
    tables = pickle.loads(Path(questions).read_bytes())
    Path(answers).write_bytes(pickle.dumps([model.predict(table) for table in tables]))
