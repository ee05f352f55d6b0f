"""Whether a synthetic table copies the real one: exactly, or by lying nearer to it than to held-out sets."""

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

from tfp_setflow.rules.table import TableValues

_KEPT_BITS = 36  # of a number, so that a copy is known after a CSV reader has changed its last digits
_MOST_SYNTHETIC_SETS = 2000
_MOST_CATEGORIES = 20  # of a column, whose shares describe a set


def count_copies(real: TableValues, synthetic: TableValues, held_out: TableValues | None) -> pd.DataFrame:
    """The shares of each table's rows and sets that equal a real one. For the real table, that is one of another set.

    The real and the held-out shares say how many copies chance alone makes.
    """
    real_rows, real_sets = _digests(real)
    in_sets = pd.DataFrame({"digest": real_rows, "owner": real.owner}).drop_duplicates().digest
    shares = {
        "real": [
            pd.Series(real_rows).isin(in_sets[in_sets.duplicated()]).mean(),
            pd.Series(real_sets).duplicated(keep=False).mean(),
        ]
    }
    for role, table in {"synthetic": synthetic, "held_out": held_out}.items():
        if table is not None:
            rows, sets = _digests(table)
            shares[role] = [pd.Series(rows).isin(real_rows).mean(), pd.Series(sets).isin(real_sets).mean()]
    return pd.DataFrame(shares, index=["rows", "sets"])


def _digests(table: TableValues) -> tuple[np.ndarray, np.ndarray]:
    """Of each row, and of each set in any order of its rows."""
    rounded = {}
    for name, values in table.values.items():
        fractions, exponents = np.frexp(np.nan_to_num(values, nan=np.inf))
        rounded[name] = np.ldexp(np.ldexp(fractions, _KEPT_BITS).round(), exponents - _KEPT_BITS) + 0.0
    rows = pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False).to_numpy()
    return rows, np.add.reduceat(pd.util.hash_array(rows), table.starts)


def nearness(real: TableValues, synthetic: TableValues, held_out: TableValues, rng: np.random.Generator) -> float:
    """The share of synthetic sets whose nearest set is a real one and not a held-out one, were there as many of each.

    All real sets take part, and the counts are weighted by the tables' sizes. Drawing as many real sets as there are
    held-out ones would drop most of the sets that could have been copied.
    """
    synthetic = synthetic.take_sets(rng.permutation(len(synthetic.sizes))[:_MOST_SYNTHETIC_SETS])
    known = pd.concat([_positions(real), _positions(held_out)], ignore_index=True)
    drawn = _positions(synthetic)
    # Ranks put all features on one scale, and they treat the real and the held-out sets alike.
    ranks = pd.concat([known, drawn]).rank(pct=True).fillna(0.5).to_numpy()
    order = rng.permutation(len(known))  # Ties then fall at random.
    nearest = order[pairwise_distances_argmin(ranks[len(known) :], ranks[order])]
    share = np.mean(nearest < len(real.sizes))
    for_each_real = share / len(real.sizes)
    return float(for_each_real / (for_each_real + (1 - share) / len(held_out.sizes)))


def _positions(table: TableValues) -> pd.DataFrame:
    """[sets, features]: the size, each number's mean and spread, and the shares of the commonest categories."""
    features = [table.sizes]
    for name, field in table.fields.items():
        values = table[name]
        if field.column.kind == "category":
            levels = range(min(len(field.column.categories), _MOST_CATEGORIES))
            features += [np.bincount(table.owner, values == level) / table.sizes for level in levels]
        else:
            by_set = pd.Series(values).groupby(table.owner)
            features += [by_set.mean().to_numpy(), (by_set.max() - by_set.min()).to_numpy()]
    return pd.DataFrame(np.column_stack(features))
