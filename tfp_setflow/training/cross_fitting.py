"""Trains one network and its folds, and keeps a classical model instead if that scores higher out of fold.

The main run trains until validation says that it is best. Each fold then replays those very learning rates on its own
sets, so that it needs no validation, and its scores of the sets that it left out stand for the main fit's on new ones.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tfp_setflow.training.checkpoint import MAIN_RUN, RunState, fold_run
from tfp_setflow.training.divergence import Diverged
from tfp_setflow.training.loop import Job, train
from tfp_setflow.training.schedule import Replay, Schedule
from tfp_setflow.training.splits import Round, Splits
from tfp_setflow.training.trainee import Steps

NETWORK = "this model"  # its name in a report, beside those of the baselines


class Part(Protocol):
    """One network of a model, with its data. Sets are given by their numbers."""

    name: str  # in a report
    run: str  # in a checkpoint
    may_fall_back: bool  # whether the network can take the form of a baseline

    @property
    def steps(self) -> Steps: ...

    def prepare(self) -> Schedule:
        """Makes the choices that come before training, starts on the training sets, and gives the main schedule."""

    def start(self, sets: np.ndarray) -> None:
        """Makes the network untrained, and ready to learn from these sets."""

    def validate(self) -> float:
        """The network's log-likelihood a row, on the validation sets."""

    def score(self, seen: np.ndarray, unseen: np.ndarray) -> dict[str, np.ndarray]:
        """The `unseen` sets' log-likelihoods, by the `NETWORK` as it is and by baselines fitted to the `seen` ones.

        Each is [sets, terms]. The network may have other weights afterwards.
        """

    def fall_back(self, baseline: str, fits: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The flat weights with which the network is that baseline, as fitted to each of some lists of sets."""


class FittedPart(NamedTuple):
    name: str
    weights: list[np.ndarray]  # flat: the main fit's, and then each fold's
    scores: dict[str, np.ndarray]  # [held-out sets, terms], of what was kept as `NETWORK`, and of each baseline
    fallback: str | None  # the baseline that the weights are
    steps: list[int] | None  # the one whose weights were kept, those taken and those planned; none for a baseline


def fit_part(part: Part, splits: Splits, rounds: Sequence[Round], job: Job) -> FittedPart:
    """`rounds` are those of the `splits`, with as many of their unseen sets as are to be scored."""
    schedule = part.prepare()
    main = train_to_best(part.steps, schedule, part.validate, job, part.run)
    replay = Replay(recorded=main.rates[: main.best_step])

    weights = [main.best_weights]
    of_rounds = []
    for fold, (seen, unseen) in enumerate(rounds):
        if splits.folds:
            part.start(seen)
            run = fold_run(fold) if part.run == MAIN_RUN else f"{part.run}, {fold_run(fold)}"
            weights.append(train(part.steps, replay, None, job, run).best_weights)
        of_rounds.append(part.score(seen, unseen))
    scores = {name: np.concatenate([each[name] for each in of_rounds]) for name in of_rounds[0]}

    best = max(scores, key=lambda name: np.nan_to_num(scores[name].sum(), nan=-np.inf))
    if best == NETWORK or not part.may_fall_back:
        return FittedPart(part.name, weights, scores, None, [main.best_step, main.step, schedule.steps or main.step])
    # With folds, no set need be kept from the main fit, since a baseline has no weights to choose.
    fits = [splits.order] if splits.folds else []
    fits += [seen for seen, _ in rounds]
    return FittedPart(part.name, part.fall_back(best, fits), scores | {NETWORK: scores[best]}, best, None)


def train_to_best(steps: Steps, schedule: Schedule, validate: Callable[[], float], job: Job, run: str) -> RunState:
    """A run that diverges only warns: a network starts as a fair model, and the report says what it is worth."""
    try:
        return train(steps, schedule, validate, job, run)
    except Diverged as error:
        warnings.warn(f"{error.finding}. The model keeps its best weights from before that", stacklevel=2)
        return error.state
