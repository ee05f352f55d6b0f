"""Questions to a fitted model of sets."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfp_setflow.queries.anomalies import AnomalyDetector
    from tfp_setflow.queries.questions import classify, complete, embed, predictive_log_prob, rank

__all__ = ["AnomalyDetector", "classify", "complete", "embed", "predictive_log_prob", "rank"]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "anomalies": ["AnomalyDetector"],
        "questions": ["classify", "complete", "embed", "predictive_log_prob", "rank"],
    },
)
