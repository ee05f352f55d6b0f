"""What `SetDensity` asks of a kind of model. A flow of numbers (`sets/`) and the model of a table (`tables/`) meet it.

The one fitter asks a `Learner`, the estimator asks `Answers`, and an export asks `Signatures`. The areas do not import
this module: mypy checks them where `fitting.py` and `fitted.py` choose between them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from matplotlib.figure import Figure

from tfp_setflow.anomalies.results import Anomalies
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import Rows
from tfp_setflow.io.classes import Classes
from tfp_setflow.models.base import FlowModel
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.serving.requests import Signature
from tfp_setflow.training.cross_fitting import FittedPart, Part
from tfp_setflow.training.splits import Round, Splits

Data = TypeVar("Data")  # a user's sets, as a kind of model reads them


class Learner(Protocol):
    """An untrained model with its data. Sets are given by their numbers, and methods come in the order of their use."""

    schema: Schema  # as the fitted model will have it
    sizes: np.ndarray  # of the sets
    default_folds: int
    most_classified_rows: int  # rows times classes, on which Bayes' rule is tried

    @property
    def model(self) -> keras.Model: ...

    def rounds(self, splits: Splits) -> list[Round]:
        """Those of the splits, each with no more unseen sets than are worth scoring."""

    def parts(self, splits: Splits) -> Iterable[Part]:
        """The networks to train, one after another. The last is that of the rows."""

    def finish(self, parts: Sequence[FittedPart], splits: Splits) -> list[np.ndarray]:
        """Sets what no training does, and gives the whole model's flat weights: the main fit's, and each fold's."""

    def spacing(self, splits: Splits) -> SpacingScale | None:
        """The units of its anomaly statistics, or None if it has none."""

    def anomaly_statistics(self, spacing: SpacingScale, sets: np.ndarray) -> AnomalyStatistics:
        """This and the next go by the weights that the `model` has at the time."""

    def class_log_likelihoods(self, sets: np.ndarray) -> np.ndarray:
        """[sets, classes]"""

    def rows(self) -> Records | TableSets:
        """Of all sets, with a table's own columns, for the encoder that predicts a class or a set's number."""

    def report(self, parts: Sequence[FittedPart], held_out: np.ndarray) -> dict[str, Any]:
        """The fields of a `Report` that depend on the kind of model."""

    def fitted(self, record: DensityRecord, weights: Sequence[np.ndarray]) -> FlowModel:
        """The model that is saved."""


class Answers(Protocol[Data]):
    """A fitted model, with the estimator's settings for reading. `y` has a class for each set or for all, or is None.

    Only a table has gaps to fill, and only a surface has sides, so the estimator asks for those directly.
    """

    def read(self, X: object, labels: bool, **changes: Any) -> Data:
        """The sets in anything that a user may pass. `changes` replace fields of the `ReadOptions`."""

    def score_samples(self, data: Data, y: Classes) -> np.ndarray: ...

    def anomalies(self, data: Data, y: Classes, ordinary: Data | None, their_y: Classes) -> Anomalies:
        """Against the `ordinary` sets, or else against the model's own reference."""

    def sample(
        self, count: int, size: int | None, y: Classes, given: Mapping[str, Any] | None, seed: int
    ) -> pd.DataFrame: ...

    def complete(self, data: Data, count: int, y: Classes, seed: int) -> pd.DataFrame: ...

    def rank(self, query: Data, candidates: Data, y: Classes) -> pd.DataFrame: ...

    def transform(self, data: Data, y: Classes) -> np.ndarray: ...

    def class_log_likelihoods(self, data: Data) -> np.ndarray: ...

    def rows(self, data: Data) -> Records | TableSets:
        """As `Learner.rows` gave them."""

    def plot_anomalies(self, data: Data, found: pd.DataFrame) -> Figure: ...

    def plot_report(self, data: Data, y: Classes) -> dict[str, Figure]: ...


class Request(Protocol):
    """The checked sets of a server's request, in a graph."""

    @property
    def rows(self) -> Rows: ...

    @property
    def length(self) -> tf.Tensor:
        """The number of rows to which each set was padded."""

    def anomaly_statistics(self, spacing: SpacingScale) -> AnomalyStatistics: ...

    def log_likelihood(self, label: tf.Tensor) -> tf.Tensor:
        """Of each set, if it were of that class."""


class Signatures(Protocol):
    variables: list[tf.Variable]  # that its graphs read

    def own(self) -> dict[str, Signature]:
        """Those that are particular to the kind of model. The first gives the log-likelihood, and is the default."""

    def question(self, answer: Callable[[Request], dict[str, tf.Tensor]], needs_class: bool) -> Signature:
        """A signature that takes padded sets, and their classes too if it needs them."""
