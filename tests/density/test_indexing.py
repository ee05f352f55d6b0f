"""A Series goes by its index, and pandas results say which set or row they are of."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf
from tfp_setflow.density.indexing import in_order_of_sets

STORED = Path(__file__).parents[1] / "release" / "stored"
STORES = np.tile([3, 0, 5, 1, 4, 2], 4)
TABLE = pd.DataFrame({"store": STORES, "sales": np.arange(24) % 7 + 50.0 * (STORES > 2)}, index=np.arange(24) * 3 + 100)
KINDS = pd.Series(np.where(STORES > 2, "big", "small"), TABLE.index)
IN_ORDER = ["big", "small", "big", "small", "big", "small"]


def aligned(y, X=TABLE):
    set_column = "store" if isinstance(X, pd.DataFrame | Path) else None
    return list(in_order_of_sets(y, X, sf.SetDensity(set_column=set_column).read(X), set_column))


@pytest.mark.parametrize(
    "y",
    [
        KINDS.groupby(TABLE.store).first(),
        KINDS.groupby(TABLE.store).first().to_frame(),
        KINDS.groupby(TABLE.store).first().to_dict(),
        KINDS.groupby(TABLE.store.astype(float)).first()[::-1],
        pd.concat([KINDS.groupby(TABLE.store).first(), pd.Series({9: "closed"})]),
        KINDS,
        KINDS[~TABLE.store.duplicated(keep="last")][::-1],
        IN_ORDER,
    ],
    ids=["names", "frame", "dict", "floats", "more sets", "every row", "one row a set", "list"],
)
def test_y_reaches_its_sets(y):
    assert aligned(y) == IN_ORDER


def test_the_names_in_a_file_match_an_index_of_numbers(tmp_path):
    TABLE.to_csv(tmp_path / "sales.csv", index=False)
    assert aligned(KINDS.groupby(TABLE.store).first(), tmp_path / "sales.csv") == IN_ORDER


def test_y_goes_by_position_only_where_nothing_else_can_be_meant():
    arrays = [np.arange(4.0)[:, None] + at for at in range(6)]
    assert aligned(pd.Series(IN_ORDER, [5, 4, 3, 2, 1, 0]), arrays) == IN_ORDER
    assert aligned(pd.Series(IN_ORDER), TABLE.assign(store=STORES + 1)) == IN_ORDER
    assert aligned(pd.Series(IN_ORDER, list("fedcba")), dict(zip("abcdef", arrays, strict=True))) == IN_ORDER[::-1]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.Series(IN_ORDER, [0, 1, 2, 3, 4, 7]), "does not so name 5"),
        (pd.Series([*IN_ORDER, "big"], [0, 1, 2, 3, 4, 5, 1]), "does not so name 1"),
        (KINDS.mask(KINDS.index == 100, "small"), "several values for the rows of the set 3"),
    ],
)
def test_an_index_that_does_not_fit_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        aligned(y)


@pytest.fixture(scope="module")
def labelled():
    """A stored model, and shuffled rows of its own making with an index that is no position."""
    model = sf.SetDensity.load(STORED / "v6_label.keras")
    table = model.sample(6, 5).sample(frac=1, random_state=0)
    return model, table.set_axis([f"row {at}" for at in table.index])


def test_answers_about_sets_are_indexed_by_their_names(labelled):
    model, table = labelled
    kinds, rows = table.groupby("batch").kind.first(), table.drop(columns="kind")
    plain = model.read(table)
    scores = pd.Series(model.score_samples(plain), pd.Index(plain.names, name="batch"))
    pd.testing.assert_series_equal(model.score_samples(rows, kinds), scores)
    shares = model.predict_proba(rows)
    assert shares.columns.tolist() == ["day", "night"]
    assert model.predict(rows).to_dict() == shares.idxmax(axis=1).to_dict()
    assert model.transform(table).index.equals(scores.index)


def test_answers_about_rows_keep_the_index_of_their_input(labelled):
    model, table = labelled
    table = table.assign(temp=table.temp.mask(table.index == "row 7", 500))
    entities = model.anomalies(table).entities
    assert entities.index.equals(table.index)
    assert (entities.score.idxmax(), entities["set"].tolist()) == ("row 7", table.batch.tolist())
    frames = [rows for _, rows in table.groupby("batch")]
    assert model.anomalies(frames).entities.score.idxmax() == "row 7"
    assert model.rank(frames[0], table).score.idxmin() == "row 7"


@pytest.mark.slow
def test_a_fit_learns_labels_that_come_in_another_order():
    rng = np.random.default_rng(0)
    stores = np.repeat(rng.permutation(30), 8)
    table = pd.DataFrame({"store": stores, "sales": rng.normal(5.0 * (stores % 2))})
    kinds = pd.Series(stores % 2).groupby(stores).first()
    model = sf.SetDensity(set_column="store", label="kind", folds=0, max_steps=10)
    vectors = model.fit_transform(table, kinds)
    assert vectors.index.tolist() == kinds.index.tolist()
    assert model.predict(table).to_dict() == kinds.to_dict()
