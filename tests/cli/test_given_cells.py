"""The commands repeat a user's cells as they were written, and read what another way in fitted."""

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf

ROWS = 90
RNG = np.random.default_rng(0)
SITE = np.repeat(np.arange(15), [5, 6, 7] * 5)


def gappy(texts, first):
    return ["" if row % 11 == first else text for row, text in enumerate(texts)]


GIVEN = pd.DataFrame(
    {
        "site": [f"S{site}" for site in SITE],
        "order": [str(1234567890123910917 + 13 * row) for row in range(ROWS)],
        "opened": [f"2020-01-{site + 1:02}T09:34:00.250+02:00" for site in SITE],
        "strand": RNG.choice(["+", "-"], ROWS),
        "region": RNG.choice(["AS", "EU", "NA"], ROWS),
        "result": gappy(RNG.choice(["+ve", "-ve"], ROWS), 1),
        "born": gappy([f"{row % 12 + 1}/{row % 15 + 13}/{row % 30 + 55}" for row in range(ROWS)], 2),
        "price": gappy([f"${price:,.2f}" for price in RNG.normal(1000, 50, ROWS)], 3),
        "humidity": gappy(["-999" if row % 9 == 0 else f"{RNG.normal(50, 4):.1f}0" for row in range(ROWS)], 4),
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    GIVEN.to_csv(folder / "given.csv", index=False)
    sf.SetDensity(set_column="site", folds=0, max_steps=10).fit(folder / "given.csv").save(folder / "m.keras")
    return folder


def texts_of(path):
    """Without the apostrophes that keep a spreadsheet from running them."""
    return pd.read_csv(path, dtype=str, keep_default_na=False).map(lambda text: text.removeprefix("'"))


@pytest.mark.filterwarnings("error:.*categories that the fit did not")
def test_fill_changes_only_gaps_and_its_result_is_scored(setflow):
    setflow("fill m.keras given.csv --output=filled.csv")
    filled = texts_of("filled.csv")
    pd.testing.assert_frame_equal(filled.mask(GIVEN == "", ""), GIVEN)
    assert filled.born.str.fullmatch(r"\d\d?/\d\d?/\d\d").all() and set(filled.result) == {"+ve", "-ve"}
    assert filled.price.str.fullmatch(r"\$(\d,)?\d{3}\.\d\d+").all()
    assert filled.humidity[GIVEN.humidity == ""].astype(float).between(35, 65).all()
    assert np.isfinite(setflow("score m.keras filled.csv").log_prob).all()

    setflow("fill m.keras given.csv --output=filled.parquet")
    typed = pd.read_parquet("filled.parquet")
    pd.testing.assert_frame_equal(typed, filled.astype({"order": "int64", "humidity": float}), check_dtype=False)


def test_rank_and_complete_repeat_cells_as_they_were_written(setflow):
    setflow("rank m.keras given.csv given.csv --output=ranked.csv")
    ranked = texts_of("ranked.csv").astype({"row": int}).sort_values("row", ignore_index=True)
    pd.testing.assert_frame_equal(ranked.iloc[:, 3:], GIVEN.iloc[:, 3:])
    setflow("complete m.keras given.csv --count=1 --output=more.csv")
    pd.testing.assert_frame_equal(
        texts_of("more.csv")[["site", "opened"]], GIVEN[["site", "opened"]].drop_duplicates(ignore_index=True)
    )


def test_a_regressor_from_python_reads_a_sheet_and_keeps_its_cells(setflow, quick_regressor, folder):
    X = pd.DataFrame({"sold": RNG.random(ROWS) < 0.5, "price": GIVEN.price})
    model = quick_regressor(max_steps=25, n_members=1).fit(X, 3 * X.sold + RNG.normal(size=ROWS))
    model.save(folder / "r.keras")
    with pd.ExcelWriter(folder / "book.xlsx") as book:
        X.assign(order=GIVEN.order, humidity=GIVEN.humidity).to_excel(book, sheet_name="Houses", index=False)
        GIVEN.to_excel(book, sheet_name="Other", index=False)
    setflow("predict r.keras book.xlsx --key=houses --keep=order,humidity --output=predicted.csv")
    predicted = texts_of("predicted.csv")
    pd.testing.assert_frame_equal(predicted[["order", "humidity"]], GIVEN[["order", "humidity"]])
    np.testing.assert_allclose(predicted.y1_mean.astype(float), model.predict(X))
