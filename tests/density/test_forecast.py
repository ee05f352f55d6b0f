"""Later rows, new sets and long tables, on tables whose truth is known."""

import io
import pickle
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main


def firms(count, seed):
    """Firms of very different sizes, each of which grows at its own rate, by 8% a year on average."""
    rng = np.random.default_rng(seed)
    firm, age = np.divmod(np.arange(12 * count), 12)
    log_size = rng.normal(0, 1.5, count)[firm] + rng.normal(0.08, 0.04, count)[firm] * age
    is_abroad = rng.random(len(firm)) < np.where(firm % 2, 0.9, 0.1)
    table = {
        "firm": firm,
        "year": 2000 + age,
        "staff": np.exp(log_size + rng.normal(0, 0.05, len(firm))),
        "capital": np.exp(log_size + rng.normal(2, 0.3, count)[firm] + rng.normal(0, 0.05, len(firm))),
        "market": np.where(is_abroad, "abroad", "home"),
    }
    return pd.DataFrame(table)


TABLE = firms(120, 0)
PAST = TABLE[TABLE.year < 2009]
FUTURE = TABLE[TABLE.year >= 2009].reset_index(drop=True)


@pytest.fixture(scope="module")
def model():
    return sf.SetDensity(set_column="firm", time_column="Year", folds=0, max_steps=20).fit(PAST)


def covered(table, truth):
    return truth.between(table[f"{truth.name}_q0.05"], table[f"{truth.name}_q0.95"]).mean()


@pytest.mark.slow
def test_a_forecast_continues_each_set_s_own_trend(model):
    found = model.forecast(PAST.sample(frac=1, random_state=0).sort_values("firm"), 3, probabilities=True)
    pd.testing.assert_frame_equal(found[["firm", "year"]], FUTURE[["firm", "year"]])
    errors = np.log(found["staff_q0.5"] / FUTURE.staff)
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 0.085, "a slope that all firms share leaves 0.25"
    assert covered(found, FUTURE.staff) == pytest.approx(0.9, abs=0.06)
    widths = np.log(found["staff_q0.95"] / found["staff_q0.05"]).groupby(found.year).mean()
    assert widths.is_monotonic_increasing
    shares = found["p(market=abroad)"].groupby(found.firm % 2).mean()
    np.testing.assert_allclose(shares, [0.1, 0.9], atol=0.08)

    filled = model.fill(pd.concat([PAST, FUTURE[["firm", "year"]]]), quantiles=[0.05])[len(PAST) :]
    np.testing.assert_allclose(filled[["staff", "staff_q0.05"]], found[["staff", "staff_q0.05"]], rtol=1e-4)


@pytest.mark.slow
def test_a_new_set_s_blank_column_is_filled_from_its_other_columns(model):
    new = firms(150, 1).query("year < 2009")
    found = model.fill(new.assign(staff=np.nan), quantiles=[0.05, 0.5, 0.95])
    assert np.log(found["staff_q0.5"] / new.staff).std() < 0.36, "the truth leaves 0.3, and ignoring capital 1.5"
    assert covered(found, new.staff) == pytest.approx(0.9, abs=0.07)


@pytest.mark.slow
def test_a_gap_about_which_nothing_is_known_gets_no_impossible_value(model):
    blank = PAST[["firm", "year"]]
    quantiles = model.fill(blank, quantiles=[1e-6, 1 - 1e-6]).filter(like="staff_q")
    draws = model.fill(blank[blank.year == 2004], draws=30).staff
    for values in (quantiles.to_numpy(), draws):
        assert 0 < values.min() < PAST.staff.quantile(0.02)
        assert PAST.staff.quantile(0.98) < values.max() < 3 * PAST.staff.max()


@pytest.mark.slow
def test_a_category_s_probabilities_add_up_and_agree_with_what_fills_it(model):
    is_gap = PAST.year == 2003
    found = model.fill(PAST.assign(market=PAST.market.mask(is_gap)), probabilities=True)
    shares = found[["p(market=abroad)", "p(market=home)"]]
    assert shares.shape[1] == found.shape[1] - PAST.shape[1]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (shares.idxmax(axis=1) == "p(market=" + found.market + ")").all()
    assert ((shares.max(axis=1) == 1) == ~is_gap).all()


@pytest.mark.slow
def test_the_command_forecasts_and_plots_from_a_stored_model(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pickle.loads(pickle.dumps(model)).save("m.keras")
    PAST[:45].to_csv("past.csv", index=False)
    main(shlex.split("forecast m.keras past.csv --count=2 --quantiles=0.1,0.9 --plot=next.png"))
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(found, model.forecast(PAST[:45], 2, quantiles=[0.1, 0.9]), rtol=1e-4)
    assert Path("next.png").stat().st_size > 10_000
    assert len(model.plot_forecast(PAST, 2).axes) == 2 * 4
    with pytest.raises(ValueError, match="the set 1 has no 'year', so nothing says when"):
        model.forecast(PAST.assign(year=PAST.year.mask(PAST.firm == 1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_column": "month"}, "no columns named 'month'"),
        ({"time_column": "market"}, "holds a category, but must hold numbers, dates or times"),
        ({"time_column": "firm"}, "must be a column of the rows"),
        ({"time_column": "year", "preset": "latent"}, "`time_column` needs tables with a header"),
    ],
)
def test_a_wrong_time_column_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        sf.SetDensity(set_column="firm", **options).fit(PAST)


def test_a_model_without_a_time_column_says_what_a_forecast_needs():
    released = sf.SetDensity.load(Path(__file__).parents[1] / "release" / "stored" / "v6_table.keras")
    with pytest.raises(ValueError, match="fitted with a `time_column`"):
        released.forecast(PAST)


@pytest.mark.slow
def test_each_test_of_a_long_table_keeps_its_own_range():
    rng = np.random.default_rng(0)
    tests = pd.DataFrame({"mean": [36.8, 120, 0.9, 250_000], "deviation": [0.4, 15, 0.2, 50_000]}, index=[*"tpcx"])
    chosen = tests.iloc[rng.integers(4, size=1500)]
    values = rng.normal(chosen["mean"], chosen["deviation"]).round(2)
    table = pd.DataFrame({"patient": np.arange(1500) // 15, "value": values, "test": chosen.index})
    model = sf.SetDensity(set_column="patient", folds=0, max_steps=20).fit(table)

    def standard(rows):
        return (rows.value - rows.test.map(tests["mean"])) / rows.test.map(tests["deviation"])

    drawn = model.sample(200)
    np.testing.assert_allclose(standard(drawn).groupby(drawn.test).agg(["mean", "std"]), [[0, 1]] * 4, atol=0.25)
    filled = model.fill(table.assign(value=table.value.mask(table.index % 15 == 0)))[::15]
    assert standard(filled).abs().max() < 0.3
