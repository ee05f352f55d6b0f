"""The callback that validates now and then, and ends a run with the weights that scored best."""

import math
import warnings
from collections.abc import Callable

from tfp_setflow.arguments import positive_number, whole_number
from tfp_setflow.training.run import Logs, RunCallback


class BestWeights(RunCallback):
    """Validates at even spaces of the whole `fit`, and leaves the model with the weights that scored best.

    The cost of validation is therefore the same whether epochs are short or long. The last weights are always
    validated, also when a `TimeLimit` ends the `fit`, and the best ones outlast an interruption under `Resume`.

    Args:
        validation: Held-out data, which `evaluate` scores by its loss: the inputs, a dataset, or a tuple of inputs,
            targets and perhaps weights. It may also be a function without arguments that returns a score, where
            higher is better. Across machines, only the chief calls that.
        validations: How many validations there are after the first step.
        patience: The steps without a better score after which the `fit` ends, if it is to end early.
        validates_start: Whether the weights from before the first step compete too.
        on_best: A function that the chief calls whenever the model is at its best so far, perhaps to save it.

    Attributes:
        best_score: The highest score, which for data is minus the loss.
        best_step: The step of this `fit` at which it was reached.

    Example:
        >>> best = sf.callbacks.BestWeights(held_out_sets)
        >>> model.fit(sets, epochs=100, callbacks=[best])
        >>> best.best_score
    """

    def __init__(
        self,
        validation: object,
        validations: int = 8,
        patience: float | None = None,
        *,
        validates_start: bool = True,
        on_best: Callable[[], None] | None = None,
    ) -> None:
        super().__init__()
        if validation is None or isinstance(validation, str):
            raise ValueError(f"validation is {validation!r}, but must be held-out data or a function that scores")
        self.validation = validation
        self.validations = whole_number(validations, "validations", 1)
        self.patience = math.inf if patience is None else positive_number(patience, "patience")
        self.validates_start = validates_start
        self.on_best = on_best
        self.last_score: float | None = None  # if the last call ended in a validation

    @property
    def best_score(self) -> float:
        return self.run.state.best_score

    @property
    def best_step(self) -> int:
        return self.run.state.best_step

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin()
        self.run.plan(validations=self.validations)
        self._has_unscored_steps = False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch)
        if self.validates_start and not self.run.state.step:
            self._keep_if_best()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch)
        self.last_score = None
        self._has_unscored_steps = True
        if not self.run.is_at_validation:
            return
        self._keep_if_best()
        state = self.run.state
        if state.step - state.best_step > self.patience:
            state.is_over = True
            self.run.trainee.stop()

    def on_train_end(self, logs: Logs = None) -> None:
        state = self.run.state
        if self._has_unscored_steps or state.best_score == -math.inf:
            self._keep_if_best()
        if state.best_weights.size:
            self.run.trainee.keep(state.best_weights)
        else:
            warnings.warn("no validation gave a finite score, so the model keeps its last weights", stacklevel=2)

    def _keep_if_best(self) -> None:
        run = self.run
        # Scoring may use the model's metrics, which hold the means of the epoch so far.
        metrics = self.model.metrics_variables if self.model is not None else []
        means_so_far = [variable.numpy() for variable in metrics]
        self.last_score = run.from_chief(self._score())
        if self.model is not None:
            self.model.reset_metrics()
        for variable, value in zip(metrics, means_so_far, strict=True):
            variable.assign(value)

        self._has_unscored_steps = False
        if self.last_score > run.state.best_score:  # NaN never wins.
            run.state.best_score = self.last_score
            run.state.best_step = run.state.step
            run.state.best_weights = run.trainee.weights()
            if self.on_best and run.is_chief:
                self.on_best()

    def _score(self) -> float:
        if callable(self.validation):
            return self.validation() if self.run.is_chief else 0.0
        parts = self.validation if isinstance(self.validation, tuple) else (self.validation,)
        arguments = dict(zip(("x", "y", "sample_weight"), parts, strict=False))
        return -self.model.evaluate(**arguments, verbose=0, return_dict=True)["loss"]
