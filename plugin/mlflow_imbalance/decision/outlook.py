"""What validation scores foresee of the limit rows, which fixes the order of tests on them."""

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.cuts import Cuts
from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.model.arrays import Floats

RECALL_STEPS, ALERT_STEPS = 50, 20
# Standard errors inside a limit, at which a cut is nearly sure to be proved.
COMFORTABLE = 4.0


class Outlook:
    """Some falling thresholds, and by how many standard errors each should meet each limit."""

    def __init__(
        self, limits: tuple[Limit, ...], validation: Outcomes, priority: Floats, held_rows: int
    ) -> None:
        cuts = Cuts(priority, validation.y, np.ones(len(priority)))
        by_recall = np.searchsorted(cuts.recall, np.linspace(0, 1, RECALL_STEPS + 1)[1:])
        steps = np.union1d(by_recall, np.geomspace(1, len(cuts.levels), ALERT_STEPS).astype(int))
        self.thresholds = np.array([cuts.threshold(step) for step in steps])
        self.margins: dict[str, Floats] = {}
        negatives, positives = validation.counts
        counted = {"recall": positives, "fpr": negatives, "alert_rate": len(validation)}
        for limit in limits:
            rows = counted.get(limit.metric, cuts.flagged[steps])
            inside = (getattr(cuts, limit.metric)[steps] - limit.bound) * (2 * limit.is_floor - 1)
            # Two more rows at the bound keep a short run of lucky alerts from looking certain.
            inside = inside * rows / (rows + 2)
            expected = rows * held_rows / len(validation)
            self.margins[limit.metric] = inside * np.sqrt(
                expected / (limit.bound * (1 - limit.bound))
            )

    def least_margin(self, *but: str) -> Floats:
        return np.min([each for metric, each in self.margins.items() if metric not in but], axis=0)

    def precision_sequence(self, wanted: float) -> Floats:
        """From the cut likeliest to pass, towards the wanted one and on to the end."""
        likeliest = self.least_margin("recall").argmax()
        start = self.thresholds[likeliest]
        every = np.union1d(self.thresholds, [wanted] if np.isfinite(wanted) else [])
        needs_recall = "recall" in self.margins and self.margins["recall"][likeliest] < COMFORTABLE
        if wanted <= start or needs_recall:
            return every[every <= start][::-1]
        return every[every >= start]

    def safest(self, wanted: float) -> float | None:
        """The threshold likeliest to meet all limits; None if every one is expected to miss."""
        margin = np.minimum(self.least_margin(), COMFORTABLE)
        return (
            nearest(self.thresholds[margin == margin.max()], wanted) if margin.max() > 0 else None
        )


def nearest(thresholds: Floats, wanted: float) -> float:
    reachable = np.clip(wanted, thresholds.min(), thresholds.max())
    return float(thresholds[np.abs(thresholds - reachable).argmin()])
