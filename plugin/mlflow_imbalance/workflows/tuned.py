"""What a study hands back to the way in that started it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlflow_imbalance.search.result import StudyResult

if TYPE_CHECKING:
    from mlflow_imbalance.workflows.publish import Published
    from mlflow_imbalance.workflows.results import PromotionResult


@dataclass(frozen=True)
class Tuned:
    """`published` is None for a study that was not tracked."""

    result: StudyResult
    published: "Published | None"
    promotion: "PromotionResult | None" = None
