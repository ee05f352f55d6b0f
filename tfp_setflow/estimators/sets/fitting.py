"""Fits a model of sets, and one more for each fold, which give the report and the reference of anomaly scores."""

import collections
import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfp_setflow.bijectors.gaussian_sets import GaussianSets
from tfp_setflow.columns.grids import grid_of
from tfp_setflow.estimators.report import compared
from tfp_setflow.estimators.sets.corpus import Corpus
from tfp_setflow.estimators.sets.flow_plan import Recipe
from tfp_setflow.estimators.sets.screening import LEAST_FITTED_SETS, tamed
from tfp_setflow.io.sets import Gathered
from tfp_setflow.models.sets.factors import is_consistent
from tfp_setflow.models.sets.fitted_flow import (
    IN_SAMPLE,
    FittedFlow,
    Origin,
    assign_flat_weights,
    fingerprint,
    flat_weights,
)
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.queries.calibration import LEAST_SETS, MOST_SETS, Reference
from tfp_setflow.queries.oddity import Ruler, measure
from tfp_setflow.training import cluster
from tfp_setflow.workflow.learner import Learner
from tfp_setflow.workflow.progress import Progress

_VALIDATION_SHARE, _MOST_VALIDATION_SETS = 0.15, 500
_REPORTED_ROWS, _REPORT_EFFORT = 1024, 4


@dataclasses.dataclass(frozen=True)
class Settings:
    preset: str = "latent"
    normalize: str | None = None
    max_minutes: float = 10
    max_steps: int | None = None
    folds: int | None = None
    seed: int = 0


@cluster.noticing_losses()
def fit_sets(data: Gathered, settings: Settings, checkpoint: Path | None = None) -> FittedFlow:
    """Trains under `cluster.strategy`; only the chief returns. It resumes from a `checkpoint` of the same fit."""
    strategy = cluster.strategy()
    sets, classes = [each.rows for each in data.sets], collections.Counter(each.label for each in data.sets)
    counts = dict(sorted((name, count) for name, count in classes.items() if name is not None))
    labels = pd.Index(counts).get_indexer([each.label for each in data.sets]) if counts else None
    # Copies of a set share a place, so that none is held out while another is trained on.
    marks, kinds = np.unique([fingerprint(rows) for rows in sets], return_inverse=True)
    if len(marks) < LEAST_FITTED_SETS:
        raise ValueError(f"only {len(marks)} of the sets differ from each other, but fitting needs {LEAST_FITTED_SETS}")
    place_of_mark = np.random.default_rng(settings.seed).permutation(len(marks))
    places = place_of_mark[kinds]
    order = np.argsort(places, kind="stable")
    held = np.clip(round(_VALIDATION_SHARE * len(marks)), 1, _MOST_VALIDATION_SETS)
    validation, training = order[places[order] < held], order[places[order] >= held]

    tame = tamed(sets)
    corpus = Corpus(tame, labels, settings.normalize)
    recipe = Recipe.of(len(corpus.rows))
    digest = hashlib.sha256(repr((marks[kinds].tolist(), [each.label for each in data.sets])).encode()).hexdigest()
    progress = Progress(checkpoint, {**dataclasses.asdict(settings), "data": digest})
    keras.utils.set_random_seed(settings.seed)
    with strategy.scope():
        if progress.model:  # Its layers are the file's, since recipes change.
            model = SetFlow.from_config(progress.model.get_config())
        else:
            model = recipe.model(corpus, settings.preset, len(counts))
    folds = min(recipe.folds * is_consistent(model) if settings.folds is None else settings.folds, len(marks))
    learner, steps = Learner(model, corpus, recipe, settings.seed, progress), settings.max_steps or recipe.steps
    learner.fit(training, validation, steps, 60 * settings.max_minutes / (1 + folds))
    main, weights, scores, oddities = flat_weights(model), [], [], []

    ruler = Ruler.of([tame[index] for index in order[:MOST_SETS]], settings.normalize)
    splits = [(order[places[order] % folds != fold], order[places[order] % folds == fold]) for fold in range(folds)]
    for fold, (seen, unseen) in enumerate(splits or [(training, validation)]):
        if folds:
            learner.replay(seen, f"fold {fold + 1} of {folds}")
            weights.append(flat_weights(model))
        if not cluster.is_chief():
            continue
        unseen = unseen[: MOST_SETS // max(folds, 1)]
        scores.append(_scores(learner, corpus, labels, seen[:MOST_SETS], unseen))
        if is_consistent(model):
            oddities += [measure(model, ruler, sets[at], corpus.conditions[at, None]) for at in unseen]

    cluster.leave_unless_chief()
    table = pd.concat(scores)
    fold_of = place_of_mark % folds if folds else np.full(len(marks), IN_SAMPLE)
    report = {
        "sets": len(sets),
        "rows": len(corpus.rows),
        "wild_rows": sum(map(len, sets)) - len(corpus.rows),
        "preset": settings.preset,
        "steps": [*learner.steps, steps],
        "held_out": f"{len(table):,} sets, "
        + (f"each out of one of {folds} folds" if folds else "used for validation"),
        **compared(table.drop(columns="size"), table["size"].to_numpy()),
    }
    origin = Origin(
        data.layout,
        int(np.median(corpus.sizes)),
        counts,
        [] if settings.normalize else [grid_of(column) for column in corpus.rows.T],
        {str(mark): int(fold) for mark, fold in zip(marks, fold_of, strict=True)},
        dataclasses.asdict(Reference.of(ruler, oddities)) if len(oddities) >= LEAST_SETS else None,
        report,
    )
    assign_flat_weights(model, main)
    return FittedFlow.of(model, origin, np.array(weights))


def _scores(learner: Learner, corpus: Corpus, labels: Any, seen: np.ndarray, unseen: np.ndarray) -> pd.DataFrame:
    """Of each unseen set, by the model and by Gaussians that have a mean for each label."""
    known, new = corpus.held_out(seen, _REPORTED_ROWS), corpus.held_out(unseen, _REPORTED_ROWS)
    scores = {"size": list(map(len, new)), "this model": learner.log_prob(new, unseen, _REPORT_EFFORT)}
    if labels is not None:
        means = pd.DataFrame([rows.mean(0) for rows in known])
        centers = means.groupby(labels[seen]).mean().reindex(range(labels.max() + 1)).fillna(means.mean()).to_numpy()
        known = [rows - centers[label] for rows, label in zip(known, labels[seen], strict=True)]
        new = [rows - centers[label] for rows, label in zip(new, labels[unseen], strict=True)]
    scores["Gaussian random effects"] = GaussianSets.random_effects(known).log_prob(new)
    scores["independent Gaussian rows"] = GaussianSets.independent(known).log_prob(new)
    return pd.DataFrame(scores)
