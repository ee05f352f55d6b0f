"""The callbacks that set the learning rate and end a run on time."""

import keras

from tfp_setflow.arguments import positive_number
from tfp_setflow.training.run import Logs, RunCallback


class RateSchedule(RunCallback):
    """Raises the learning rate over the first 60 steps, and lowers it in a line to zero at the end of the `fit`.

    The end is that of the last epoch, or that of a `TimeLimit` if it comes sooner. The rate follows the steps unless
    time runs short, so a seed repeats a run that has time. A dataset of unknown length tells its steps in the first
    epoch, in which only a `TimeLimit` lowers the rate.

    Args:
        learning_rate: The highest rate. It replaces the optimizer's own, and the optimizer has it after the `fit`.

    Example:
        >>> model.fit(sets, epochs=100, callbacks=[sf.callbacks.RateSchedule(3e-3)])
    """

    def __init__(self, learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = positive_number(learning_rate, "learning_rate")

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin()
        if self.model is not None and not isinstance(self.model.optimizer.learning_rate, keras.Variable):
            raise ValueError(
                "the optimizer has a schedule of learning rates already: compile it with a number, or leave "
                "RateSchedule out"
            )
        self.run.plan(learning_rate=self.learning_rate)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_begin(batch)
        self.run.trainee.use_rates(self.run.state.step, self.run.rates)

    def on_train_end(self, logs: Logs = None) -> None:
        if self.model is not None:
            self.model.optimizer.learning_rate = self.learning_rate  # At zero, a later `fit` would learn nothing.


class TimeLimit(RunCallback):
    """Ends the `fit` after so many minutes, in the middle of an epoch if need be.

    The time of the first step, which traces or compiles the model, does not count, and that of validation does. Across
    machines the chief's clock decides. With `Resume`, the minutes are those of all attempts together.

    Args:
        minutes: The time for training. Give `fit` more epochs than it can finish, to use all of it.

    Example:
        >>> callbacks = [sf.callbacks.RateSchedule(3e-3), sf.callbacks.TimeLimit(minutes=10)]
        >>> model.fit(sets, epochs=100_000, callbacks=callbacks)
    """

    def __init__(self, minutes: float) -> None:
        super().__init__()
        self.minutes = positive_number(minutes, "minutes")

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin()
        self.run.plan(minutes=self.minutes)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch)
        if self.run.state.seconds >= 60 * self.minutes:
            self.run.trainee.stop()
