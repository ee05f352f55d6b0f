"""The size of a set model and of its training, which follow the size of the data.

There are three plans: for small, medium and large data. Each holds over a range of sizes, and between two ranges the
settings move smoothly from one plan to the next. Surfaces have an architecture and a training of their own.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import keras
import numpy as np

from tfp_setflow.anomalies.reference import MOST_SETS
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.sets.presets import sized_latent, surface
from tfp_setflow.sets.set_flow import EMBEDDING_SIZE, SetFlow
from tfp_setflow.sets.subsets import CYCLE, SURFACE_CYCLE
from tfp_setflow.sets.surfaces.detection import Points
from tfp_setflow.sets.training_sets import TrainingSets
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.sizing import by_size
from tfp_setflow.training.soap import Soap
from tfp_setflow.training.weights import seeded

# These are counts of the rows of all sets together.
_MOST_SMALL_ROWS = 1500
_LEAST_MEDIUM_ROWS = 6000
_MOST_MEDIUM_ROWS = 50_000
_LEAST_LARGE_ROWS = 200_000
# From here on there are three folds and not five. A released checkpoint does not store that number, and a job that
# resumed with another would score sets by folds that were trained on them. So this stays as the releases had it.
_LEAST_ROWS_FOR_FEWER_FOLDS = 100_000

_MANY_SURFACES = 200
_REFERENCE_POINTS = 2_000_000  # of all the scans in a reference of anomaly scores
_WIDEST_FLOAT32 = 300  # spreads within a set, over which the data may range before float32 blurs a set

# These are rough times on one core of a recent server. They serve only to leave room before a deadline.
_OVERHEAD_SECONDS = 25
_SURFACE_OVERHEAD_SECONDS = 35
_SECONDS_TO_SCORE_A_POINT = 6e-5


@dataclasses.dataclass(frozen=True)
class FlowPlan:
    """The settings of one fit. The first three size the preset `latent`, and other presets keep their own size."""

    extra_global_size: int  # coordinates of z, besides the set's effect on each column
    couplings: int
    width: int
    steps: int
    batch_rows: int
    weight_decay: float
    folds: int
    learning_rate: float = 3e-3
    subsets: Sequence[int] = CYCLE
    sample_rows: int = 64  # of each set that the model takes its statistics from
    validations: int = 16
    validated_sets: int = 128
    described_sets: int = MOST_SETS  # for the baselines, and for the reference of anomaly scores

    @classmethod
    def of(cls, rows: int) -> "FlowPlan":
        """The plan for data with this many rows in all."""

        def blend(small: float, medium: float, large: float) -> float:
            anchors: dict[float, float] = {
                _MOST_SMALL_ROWS: small,
                _LEAST_MEDIUM_ROWS: medium,
                _MOST_MEDIUM_ROWS: medium,
                _LEAST_LARGE_ROWS: large,
            }
            return by_size(rows, anchors)

        # The steps grow thirtyfold, so they are blended in logarithms: twice the rows multiply them by one factor.
        log_steps = blend(math.log(400), math.log(1000), math.log(30_000))
        return cls(
            extra_global_size=round(blend(2, 4, 32)),
            couplings=round(blend(2, 3, 9)),
            width=8 * round(blend(16, 32, 64) / 8),
            steps=round(math.exp(log_steps)),
            batch_rows=round(blend(512, 1024, 4096)),
            weight_decay=blend(0.5, 0.1, 0.0),
            folds=5 if rows < _LEAST_ROWS_FOR_FEWER_FOLDS else 3,
        )

    def for_surfaces(self, sizes: np.ndarray) -> "FlowPlan":
        """Many sets leave enough for validation to be the reference of anomaly scores, so they need no folds."""
        return dataclasses.replace(
            self,
            steps=int(np.clip(20 * len(sizes), 1000, 100_000)),
            batch_rows=4096,
            folds=3 if len(sizes) < _MANY_SURFACES else 0,
            subsets=SURFACE_CYCLE,
            sample_rows=256,
            validations=4,
            validated_sets=48,
            described_sets=int(np.clip(_REFERENCE_POINTS / sizes.mean(), 40, _MANY_SURFACES)),
        )

    def within(self, minutes: float, sizes: np.ndarray) -> "FlowPlan":
        """The plan with no more scans in its reference than a quarter of the time can score, but at least 20."""
        scoring_seconds = 60 * minutes / 4
        most = int(scoring_seconds / _SECONDS_TO_SCORE_A_POINT / sizes.mean())
        return dataclasses.replace(self, described_sets=min(self.described_sets, max(most, 20)))

    def model(self, training_sets: TrainingSets, preset: str, points: Points | None) -> SetFlow:
        """A new model for these sets. If they are `points`, it is a flow of surfaces."""
        size = len(training_sets.spread)
        num_classes = 0 if training_sets.labels is None else int(training_sets.labels.max()) + 1
        condition_size = EMBEDDING_SIZE if num_classes else 0
        architecture: str | Architecture = preset
        if points:
            architecture = surface(size, condition_size, points.normals)
        elif preset == "latent":
            architecture = sized_latent(size, condition_size, self.extra_global_size, self.couplings, self.width)
        needs_float64 = np.any(training_sets.rows.std(0) > _WIDEST_FLOAT32 * training_sets.spread)
        return SetFlow(
            size,
            architecture,
            num_classes=num_classes,
            normalize=training_sets.normalization.how,
            position_columns=training_sets.normalization.position_columns,
            dtype="float64" if needs_float64 else "float32",
        )

    def optimizer(self, model: SetFlow) -> keras.optimizers.Optimizer:
        if model.is_surface:
            return Soap(global_clipnorm=1.0)
        return keras.optimizers.AdamW(weight_decay=self.weight_decay, beta_2=0.99, global_clipnorm=1.0)


def other_work(described_rows: float, is_surface: bool) -> float:
    """Roughly the seconds that a fit needs besides training: for tracing, for scoring its reference and for plots."""
    if is_surface:
        return _SURFACE_OVERHEAD_SECONDS + described_rows * _SECONDS_TO_SCORE_A_POINT
    return _OVERHEAD_SECONDS


def planned_model(checkpoint: Checkpoint, build: Callable[[], SetFlow], seed: int) -> SetFlow:
    """The model that a resumed job began with, or else a new one, which the checkpoint notes."""
    with seeded(seed):
        model = SetFlow.from_config(checkpoint.plan["model"]) if "model" in checkpoint.plan else build()
    checkpoint.plan["model"] = model.get_config()
    model._noise_seed = int(checkpoint.plan.setdefault("noise_seed", model._noise_seed))
    return model
