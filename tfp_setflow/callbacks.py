"""The Keras callbacks by which the estimators and the commands train, for the `fit` of any Keras model.

They work in any order and in any combination, on one device, under `MirroredStrategy` and across machines.
"""

from tfp_setflow.training.best_weights import BestWeights
from tfp_setflow.training.divergence import StopOnDivergence
from tfp_setflow.training.pacing import RateSchedule, TimeLimit
from tfp_setflow.training.resuming import Resume

__all__ = ["BestWeights", "RateSchedule", "Resume", "StopOnDivergence", "TimeLimit"]
