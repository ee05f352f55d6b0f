"""Summaries of the scores of held-out sets."""

import numpy as np
import numpy.typing as npt


def standard_error(scores: npt.ArrayLike) -> float | None:
    """Of the mean; None for a single score."""
    scores = np.asarray(scores, np.float64)
    return float(scores.std(ddof=1) / np.sqrt(len(scores))) if len(scores) > 1 else None


def with_margin(scores: npt.ArrayLike) -> str:
    """The mean and two standard errors, as text."""
    mean, error = np.asarray(scores, np.float64).mean(), standard_error(scores)
    return f"{mean:.3f}" if error is None else f"{mean:.3f} +- {2 * error:.3f}"
