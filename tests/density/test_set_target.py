"""A set's own number, where its posterior is a closed form: it is standard normal, and rows are normal about it."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main


def wells(count, seed):
    rng = np.random.default_rng(seed)
    level, well = rng.normal(size=count), np.repeat(np.arange(count), rng.choice([2, 5, 12, 30], count))
    noise = np.where(rng.random(len(well)) < 0.1, np.nan, rng.normal(size=len(well)))
    return pd.DataFrame({"well": well, "level": level[well], "reading": rng.normal(level[well]), "noise": noise})


@pytest.mark.slow
def test_the_command_predicts_the_true_posterior(tmp_path, monkeypatch, capsys, load_once):
    monkeypatch.chdir(tmp_path)
    wells(1500, 0).to_csv("old.csv", index=False)
    (new := wells(400, 1)).drop(columns="level").to_csv("new.csv", index=False)
    main(["fit", "old.csv", "--set_column=well", "--set_target=level", "--max_steps=300", "--output=m.keras"])
    assert "ridge regression" in capsys.readouterr().out and (tmp_path / "m_pairs.png").exists()

    main(["predict", "m.keras", "new.csv", "--quantiles=0.05,0.95"])
    found, sets = pd.read_csv(io.StringIO(capsys.readouterr().out)), new.groupby("well")
    truth = scipy.stats.norm(sets.reading.sum() / (1 + sets.size()), (1 + sets.size()) ** -0.5)
    assert np.abs((found.level_mean - truth.mean()) / truth.std()).mean() < 0.25
    np.testing.assert_allclose((found.level_std / truth.std()).groupby(sets.size()).mean(), 1.1, atol=0.25)
    assert (truth.cdf(found["level_q0.95"]) - truth.cdf(found["level_q0.05"])).mean() == pytest.approx(0.9, abs=0.03)
    ours = sf.load("m.keras").predict_distribution(new).log_prob(sets["level"].first().to_numpy())
    assert np.mean(truth.logpdf(sets["level"].first()) - ours) < 0.08


TABLE = wells(20, 0)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"set_target": "reading"}, "several values of 'reading'"),
        (TABLE, {"set_target": "depth"}, "depth"),
        (TABLE, {"set_target": "level", "label": "noise"}, "not both"),
        (TABLE[TABLE.well < 10], {"set_target": "level"}, "needs 15 finite numbers"),
        (TABLE.assign(level=3), {"set_target": "level"}, "that vary"),
        (TABLE.assign(level="high"), {"set_target": "level"}, "level"),
    ],
)
def test_a_mistake_is_named(table, options, message):
    with pytest.raises(ValueError, match=message):
        sf.SetDensity(set_column="well", **options).fit(table)
