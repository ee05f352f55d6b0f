"""The size of a set model and of its training, by the size of the data."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np

from tfp_setflow.anomalies.reference import MOST_SETS
from tfp_setflow.sets.presets import sized_latent, surface
from tfp_setflow.sets.set_flow import EMBEDDING_SIZE, SetFlow
from tfp_setflow.sets.surfaces.detection import Points
from tfp_setflow.sets.training_sets import TrainingSets
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.soap import Soap
from tfp_setflow.training.weights import seeded

_FEW_ROWS, _MANY_ROWS, _MANY_SURFACES = 3000, 100_000, 200
_SCORED_POINTS = 2_000_000  # for a reference, in about two minutes
_SECONDS_A_POINT = 120 / _SCORED_POINTS
_WIDEST_FLOAT32 = 300  # spreads within a set, over which the data may range before float32 blurs a set


@dataclasses.dataclass(frozen=True)
class FlowPlan:
    others: int  # coordinates of z, besides the set's effect
    couplings: int
    width: int
    steps: int
    batch_rows: int
    learning_rate: float
    weight_decay: float
    folds: int
    # The most rows of a set at each step, in turn; 0 is a few. Those teach the encoder to answer from little.
    subsets: tuple[int, ...] = (128, 128, 128, 1024, 128, 0)
    sample_rows: int = 64  # of each set that the model takes its statistics from
    validations: int = 16
    validated_sets: int = 128
    described_sets: int = MOST_SETS  # for the baselines, and for the reference of anomaly scores

    @classmethod
    def of(cls, rows: int) -> "FlowPlan":
        if rows < _FEW_ROWS:
            return cls(2, 2, 16, 400, 512, 3e-3, 0.5, 5)
        if rows < _MANY_ROWS:
            return cls(4, 3, 32, 1000, 1024, 3e-3, 0.1, 5)
        return cls(32, 9, 64, 30_000, 4096, 3e-3, 0.0, 3)

    def for_surfaces(self, sizes: np.ndarray) -> "FlowPlan":
        """Many sets leave enough for validation to be the reference of anomaly scores, so they need no folds."""
        return dataclasses.replace(
            self,
            steps=int(np.clip(20 * len(sizes), 1000, 100_000)),
            batch_rows=4096,
            folds=3 * (len(sizes) < _MANY_SURFACES),
            subsets=(128, 1024, 128, 1024, 128, 1024, 0),
            sample_rows=256,
            validations=4,
            validated_sets=48,
            described_sets=int(np.clip(_SCORED_POINTS / sizes.mean(), 40, _MANY_SURFACES)),
        )

    def within(self, minutes: float, sizes: np.ndarray) -> "FlowPlan":
        """With no more scans in its reference than a quarter of the time can score."""
        most = int(15 * minutes / _SECONDS_A_POINT / sizes.mean())
        return dataclasses.replace(self, described_sets=min(self.described_sets, max(most, 20)))

    def model(self, training_sets: TrainingSets, preset: str, points: Points | None) -> SetFlow:
        num_classes = 0 if training_sets.labels is None else int(training_sets.labels.max()) + 1
        size, given = len(training_sets.spread), EMBEDDING_SIZE * (num_classes > 0)
        sized = sized_latent(size, given, self.others, self.couplings, self.width) if preset == "latent" else preset
        sized = surface(size, given, points.normals) if points else sized
        dtype = "float64" if np.any(training_sets.rows.std(0) > _WIDEST_FLOAT32 * training_sets.spread) else "float32"
        how, positions = training_sets.framing.how, training_sets.framing.position_columns
        return SetFlow(size, sized, num_classes=num_classes, normalize=how, position_columns=positions, dtype=dtype)

    def optimizer(self, model: SetFlow) -> keras.optimizers.Optimizer:
        if model.is_surface:
            return Soap(global_clipnorm=1.0)
        return keras.optimizers.AdamW(weight_decay=self.weight_decay, beta_2=0.99, global_clipnorm=1.0)


def other_work(described_rows: float, is_surface: bool) -> float:
    """The seconds that a fit spends on tracing, scoring and plotting."""
    return 35 + described_rows * _SECONDS_A_POINT if is_surface else 25


def planned_model(checkpoint: Checkpoint, build: Callable[[], SetFlow], seed: int) -> SetFlow:
    """The model that a resumed job began with, or else a new one, which the checkpoint notes."""
    with seeded(seed):
        model = SetFlow.from_config(checkpoint.plan["model"]) if "model" in checkpoint.plan else build()
    checkpoint.plan["model"] = model.get_config()
    model._noise_seed = int(checkpoint.plan.setdefault("noise_seed", model._noise_seed))
    return model
