"""What a study tells whoever waits for it."""

import logging
from collections.abc import Sequence

from mlflow_imbalance.search.trials import Trial


class Watcher:
    """Shows nothing but notes, as log records."""

    def began(self, run_id: str, earlier: Sequence[Trial]) -> None:
        """From now on, the study can be resumed."""

    def finished(self, trial: Trial) -> None:
        """In a tracked study, the trial is in the store by now."""

    def note(self, text: str) -> None:
        logging.getLogger("mlflow_imbalance").warning(text)
