import json

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.anomalies import profiler as kinds
from tfp_setflow.anomalies.profiler import Profiler
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.models.packing import packed, unpacked

COLUMNS = (Column("u"), Column("v"), Column("tool", "category", categories=("saw", "drill", "file")))


def rows_of(seed, sizes):
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.normal(size=(sum(sizes), 2)), rng.integers(3, size=sum(sizes))])
    return Records.of(np.where(rng.random(values.shape) < 0.2, np.nan, values), np.array(sizes))


PROFILER = Profiler.of(COLUMNS, rows_of(0, [300] * 8))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.lists(st.integers(1, 40), min_size=1, max_size=4))
def test_summaries_are_those_of_pandas_in_any_order(seed, sizes):
    rows = rows_of(seed, sizes)
    sets = pd.DataFrame(rows.values).groupby(rows.owner)
    for (kind, at, detail), found in zip(PROFILER.traits, PROFILER.plain(rows).T, strict=True):
        if kind == kinds.CORRELATION:
            pairs = [own[[0, 1]].dropna() for _, own in pd.DataFrame(PROFILER.scaled(rows).numpy()).groupby(rows.owner)]
            truth = [own[0].corr(own[1]) if len(own) >= 6 else np.nan for own in pairs]
        elif kind == kinds.GAPS:
            truth = 1 - sets[at].count() / sizes
        elif kind == kinds.SHARE:
            truth = rows.totals(rows.values[:, at] == detail) / sets[at].count()
        else:
            truth = sets[at].mean() if kind == kinds.MEAN else sets[at].std()
        np.testing.assert_allclose(found, truth, atol=1e-9, err_msg=kind)

    order = np.lexsort([np.random.default_rng(seed).random(sum(sizes)), rows.owner])
    shuffled = Records.of(rows.values[order], rows.sizes)
    np.testing.assert_allclose(PROFILER.profiles(shuffled).values, PROFILER.profiles(rows).values, atol=1e-9)


def test_a_long_table_is_profiled_in_narrower_blocks_with_the_same_result(monkeypatch):
    rows = rows_of(1, [5, 60, 200])
    expected = PROFILER.profiles(rows)
    monkeypatch.setattr("tfp_setflow.anomalies.profiler._BLOCK_CELLS", 2 * 265)
    np.testing.assert_allclose(PROFILER.profiles(rows), expected, atol=1e-12)


def test_sets_that_differ_only_by_a_factor_have_one_spread_on_a_log_scale():
    rng = np.random.default_rng(0)
    firms = Records.of_sets([np.exp(rng.normal(5, 1.5) + 0.1 * rng.normal(size=(8, 1))) for _ in range(200)])
    profiler = Profiler.of(COLUMNS[:1], firms)
    firm = np.exp(5 + 0.1 * rng.normal(size=(8, 1)))
    profiles = profiler.profiles(Records.of_sets([firm, 30 * firm])).values.numpy()
    np.testing.assert_allclose(*profiles[:, profiler.are(kinds.SPREAD, kinds.VARIATION)], rtol=0.05)


def test_a_profiler_is_stored_as_json():
    assert Profiler.from_dict(unpacked(json.loads(json.dumps(packed(PROFILER))))) == PROFILER


def test_a_far_code_counts_in_no_mean_or_spread():
    gappy = rows_of(0, [30] * 8)
    coded = Records.of(np.where(np.isnan(gappy.values) & [True, False, False], -999, gappy.values), gappy.sizes)
    profiler, clean = Profiler.of((Column("u", codes=(-999,)), *COLUMNS[1:]), coded), Profiler.of(COLUMNS, gappy)
    np.testing.assert_array_equal(profiler.scaled(coded), clean.scaled(gappy))
    moments = (kinds.MEAN, kinds.SPREAD)
    np.testing.assert_array_equal(
        profiler.plain(coded)[:, profiler.are(*moments)], clean.plain(gappy)[:, clean.are(*moments)]
    )
