"""How well gradient boosting tells synthetic rows, and whole synthetic sets, from real ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from tfp_setflow.rules.table import TableValues

_FOLDS = 5
_MOST_EXAMPLES = 4000  # of each table
_MOST_FEATURE_CELLS = 400_000  # likewise
_TREES = 60
_MOST_LEAF_EXAMPLES = 20


def detect(
    real: TableValues, synthetic: TableValues, clock: str | None, has_sets: bool, rng: np.random.Generator
) -> dict[str, float]:
    """The AUROC of "rows" and of "sets". No set is on both sides of a split, or its rows would give each other away."""
    tables = (real, synthetic)
    most_rows = min(_MOST_EXAMPLES, _MOST_FEATURE_CELLS // len(real.fields))
    samples = [table.some_rows(most_rows, rng) for table in tables]
    rows = [sample.matrix(list(real.fields)) for sample in samples]
    found = {"rows": _auroc(rows, [sample.owner for sample in samples], rng)}
    if has_sets:
        chosen = [table.take_sets(rng.permutation(len(table.sizes))[: most_rows // 2]) for table in tables]
        found["sets"] = _auroc([_summaries(table, clock) for table in chosen], None, rng)
    return found


def _summaries(table: TableValues, clock: str | None) -> np.ndarray:
    """[sets, features]: the size, own columns, moments and counts of values, and the changes along the `clock`."""
    frame = pd.DataFrame(table.values)
    in_rows = [name for name, field in table.fields.items() if not field.is_own]
    ordered = [name for name in in_rows if table.kind(name) != "category"]
    by_set = frame.groupby(table.owner)
    parts = [by_set.size(), by_set.mean(), by_set.nunique(), by_set[in_rows].count()]
    parts += [by_set[ordered].std(), by_set[ordered].min(), by_set[ordered].max()]
    if clock:
        earlier, later = table.neighbors(clock)
        values = table.matrix(ordered)
        changes = pd.DataFrame(values[later] - values[earlier])
        parts += [changes.groupby(table.owner[later]).mean(), changes.abs().groupby(table.owner[later]).mean()]
    return pd.concat(parts, axis=1).to_numpy(float)


def _auroc(features: Sequence[np.ndarray], owners: Sequence[np.ndarray] | None, rng: np.random.Generator) -> float:
    """The mean over folds. `features` are the real and the synthetic examples, and `owners` their sets."""
    if owners is None:
        owners = [np.arange(len(examples)) for examples in features]
    folds = np.concatenate([rng.permutation(owner.max() + 1)[owner] % _FOLDS for owner in owners])
    is_synthetic = np.repeat([False, True], [len(examples) for examples in features])
    # The last digits would only tell how each table was stored.
    examples = np.concatenate(features)
    examples = (examples - np.fmin.reduce(examples)).astype(np.float32)

    leaf_size = int(np.clip(min(map(len, features)) // 10, 1, _MOST_LEAF_EXAMPLES))
    scores = []
    for fold in range(_FOLDS):
        is_tested = folds == fold
        if len(set(is_synthetic[is_tested])) < 2 or len(set(is_synthetic[~is_tested])) < 2:
            continue
        usable = examples[:, ~np.isnan(examples[~is_tested]).all(0)]
        classifier = HistGradientBoostingClassifier(
            max_iter=_TREES, max_leaf_nodes=15, min_samples_leaf=leaf_size, early_stopping=False, random_state=0
        )
        classifier.fit(usable[~is_tested], is_synthetic[~is_tested])
        scores.append(roc_auc_score(is_synthetic[is_tested], classifier.decision_function(usable[is_tested])))
    return float(np.mean(scores)) if scores else np.nan
