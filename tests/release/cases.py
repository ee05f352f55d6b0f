"""The fits that a release records, and the questions whose answers it stores. Neither may change afterwards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import benches
import inputs
import numpy as np
import pandas as pd

import tfp_setflow as sf


class Case(NamedTuple):
    fit: Callable[[Any], Any]  # from the path of a checkpoint to the fitted estimator
    answers: Callable[[Any], dict[str, Any]]
    run: str  # The checkpoint was written half way through the run whose name starts so.


# One row has a tool that no other has.
VISITS = inputs.visits().assign(tool=lambda table: table.tool.mask(table.index == 40, "lathe"))
GAPPY = VISITS.drop(columns="kind").assign(cost=VISITS.cost.mask(VISITS.index % 9 == 0))
WHOLE = VISITS[["batch", "temp", "parts", "tool"]]
LABELLED = GAPPY[["batch", "temp", "cost", "tool"]].assign(kind=VISITS.kind)
MEASURED = GAPPY[["batch", "temp", "cost"]].assign(dose=VISITS.batch.str[1:].astype(int) * 37 % 11 / 2)
ARRAYS = [rows[["temp", "parts"]].to_numpy() for _, rows in inputs.readings().groupby("batch")]

ROW = np.arange(400)
SITES = pd.DataFrame({"u": ROW * 0.618034 % 1, "v": ROW * 0.414214 % 1, "site": [f"s{at % 40}" for at in ROW]})
SITES.loc[7, "site"] = "lone"
WAVES = np.sin(14 * SITES.u) * np.cos(11 * SITES.v)


def _density(data, **settings):
    return lambda checkpoint: sf.SetDensity(max_steps=80, **settings).fit(data, checkpoint=checkpoint)


def _later(table):
    """Four sets that the fit did not see, and then one that it did."""
    new = table[:30].assign(temp=table.temp[:30] + 0.5)
    return pd.concat([new, table[table.batch == "b9"]])


def _set_answers(model, sets):
    found = model.anomalies(sets)
    return {
        "score_samples": model.score_samples(sets),
        "score": found.sets.score,
        "p_value": found.sets.p_value,
        "row_score": found.entities.score[:8],
        "transform": np.asarray(model.transform(sets))[0, :3],
        "report": model.report_.scores.log_prob,
    }


def _table_answers(model, table):
    return _set_answers(model, _later(table)) | {"sample": model.sample(2, 3).temp}


def _gappy_answers(model):
    return _table_answers(model, GAPPY) | {"fill": model.fill(_later(GAPPY)).cost[:28:9]}


def _whole_answers(model):
    return _table_answers(model, WHOLE) | {"flow": model.flow_.log_prob([WHOLE[["temp", "parts"]][:6].to_numpy()])}


def _label_answers(model):
    shares = model.predict_proba(_later(LABELLED).drop(columns="kind"))
    return _table_answers(model, LABELLED) | {"predict_proba": shares}


def _target_answers(model):
    quantiles = model.predict_quantiles(_later(MEASURED).drop(columns="dose"))
    return _table_answers(model, MEASURED) | {"predict_quantiles": quantiles}


def _array_answers(model):
    sets = [ARRAYS[0] + 0.5, ARRAYS[5] - 0.5, ARRAYS[9]]
    return _set_answers(model, sets) | {"sample": model.sample(2, 3).x}


def _fit_scans(checkpoint):
    return _density([benches.facing(seed, 300) for seed in range(40)], folds=0)(checkpoint)


def _scan_answers(model):
    found = _set_answers(model, [benches.facing(seed, 300) for seed in (900, 901)])
    return found | {"score_samples": found["score_samples"] / 300}


def _fit_regressor(checkpoint):
    model = sf.FlowRegressor(width=4, n_members=2, max_steps=200, random_state=0, neighbors=True)
    return model.fit(SITES, WAVES, checkpoint=checkpoint)


def _regressor_answers(model):
    new = SITES[4:9].assign(u=SITES.u[4:9] + 0.01)
    return {
        "log_prob": model.log_prob(new, WAVES[4:9]),
        "predict": model.predict(new),
        "predict_quantiles": model.predict_quantiles(new),
        "n_neighbor_rows": model.n_neighbor_rows_,
    }


CASES = {
    "table": Case(_density(GAPPY, set_column="batch", folds=2), _gappy_answers, "rows"),
    "table_and_flow": Case(_density(WHOLE, set_column="batch", folds=2), _whole_answers, "model"),
    "label": Case(_density(LABELLED, set_column="batch", label="kind", folds=2), _label_answers, "rows"),
    "set_target": Case(_density(MEASURED, set_column="batch", set_target="dose", folds=2), _target_answers, "rows"),
    "arrays": Case(_density(ARRAYS, folds=2), _array_answers, "model"),
    "scans": Case(_fit_scans, _scan_answers, "model"),
    "regressor": Case(_fit_regressor, _regressor_answers, "member 3"),
}
PICKLED = ("label", "arrays", "regressor")


def answers(name, model):
    return {question: np.ravel(found).tolist() for question, found in CASES[name].answers(model).items()}
