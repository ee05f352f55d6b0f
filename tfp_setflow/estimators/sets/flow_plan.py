"""The size of a set model and of its training, by the size of the data."""

import dataclasses

import keras
import numpy as np

from tfp_setflow.estimators.sets.corpus import Corpus
from tfp_setflow.models.sets.presets import sized_latent
from tfp_setflow.models.sets.set_flow import EMBEDDING_SIZE, SetFlow

_FEW_ROWS, _MANY_ROWS = 3000, 100_000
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

    @classmethod
    def of(cls, rows: int) -> "FlowPlan":
        if rows < _FEW_ROWS:
            return cls(2, 2, 16, 400, 512, 3e-3, 0.5, 5)
        if rows < _MANY_ROWS:
            return cls(4, 3, 32, 1000, 1024, 3e-3, 0.1, 5)
        return cls(32, 9, 64, 30_000, 4096, 3e-3, 0.0, 3)

    def model(self, corpus: Corpus, preset: str) -> SetFlow:
        num_classes = 0 if corpus.labels is None else int(corpus.labels.max()) + 1
        size, given = len(corpus.spread), EMBEDDING_SIZE * (num_classes > 0)
        sized = sized_latent(size, given, self.others, self.couplings, self.width) if preset == "latent" else preset
        dtype = "float64" if np.any(corpus.rows.std(0) > _WIDEST_FLOAT32 * corpus.spread) else "float32"
        how, positions = corpus.framing.how, corpus.framing.position_columns
        return SetFlow(size, sized, num_classes=num_classes, normalize=how, position_columns=positions, dtype=dtype)

    def optimizer(self) -> keras.optimizers.Optimizer:
        return keras.optimizers.AdamW(weight_decay=self.weight_decay, beta_2=0.99, global_clipnorm=1.0)
