"""The public objects that a user of a release could pickle, and the questions whose answers are stored with them.

Bijectors, predictive distributions and a `BrunoStream` are not here, because no release could unpickle them.

This file uses public names only, so it runs on any release. Run it once, after record.py, with the release first on
the path and with the same prefix. It never replaces a file.

    PYTHONPATH=.:tests python tests/release/pickle_cases.py v6
"""

import contextlib
import copy
import functools
import io
import json
import pickle
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cases
import inputs
import keras
import numpy as np

import tfp_setflow as sf

STORED = Path(__file__).parent / "stored"
NEW_ARRAYS = [cases.ARRAYS[0] + 0.5, cases.ARRAYS[5] - 0.5, cases.ARRAYS[9]]
ROWS = np.sin(np.arange(24.0) ** 2).reshape(12, 2)
HOUSES = inputs.houses()
DOSES = cases.MEASURED[["batch", "dose"]].drop_duplicates()


class Case(NamedTuple):
    make: Callable[[str], Any]  # from the release's prefix to the object
    answers: Callable[[Any, str], dict[str, Any]]  # from the object and that prefix


@functools.cache
def stored_density(prefix, name):
    return sf.SetDensity.load(STORED / f"{prefix}_{name}.keras")


def _after_answering(name):
    """The case of an estimator that holds whatever its answers have cached."""

    def make(prefix):
        model = stored_density(prefix, name)
        cases.answers(name, model)
        return model

    return Case(make, lambda model, prefix: cases.answers(name, model))


def _flow_answers(flow, prefix):
    return {"log_prob": flow.log_prob(NEW_ARRAYS, seed=1), "columns": flow.columns}


def _reported_regressor(prefix):
    features = HOUSES[["area", "town"]]
    model = sf.FlowRegressor(width=4, n_members=1, max_steps=40, random_state=0)
    model.fit(features[:40], HOUSES.price[:40], report=True)
    return model.calibrate(features[40:], HOUSES.price[40:])


def _regressor_answers(model, prefix):
    new = HOUSES[["area", "town"]][:3]
    return {
        "log_prob": model.log_prob(new, HOUSES.price[:3]),
        "interval": model.predict_interval(new, conformal=True),
        "report": model.report_.scores,
        "features": model.feature_names_in_,
        "steps": model.n_steps_,
    }


def _schema_answers(schema, prefix):
    columns = [*schema.columns, *schema.features, *schema.own_columns]
    return {
        "names": [column.name for column in columns],
        "kinds": [column.kind for column in columns],
        "categories": [text for column in columns for text in column.categories],
        "limits": [column.limits for column in columns],
        "steps": [column.grid.step for column in columns if column.grid],
        "widths": [column.scale.width for column in columns if column.scale],
    }


def _unfitted_density(prefix):
    return sf.SetDensity(set_column="batch", schema=stored_density(prefix, "table").schema_, max_steps=7)


def _unfitted_regressor(prefix):
    return sf.FlowRegressor(schema=sf.load(STORED / f"{prefix}_regressor.keras").schema_, max_steps=7)


def _unfitted_answers(model, prefix):
    parameters = model.get_params()
    return _schema_answers(parameters["schema"], prefix) | {"max_steps": parameters["max_steps"]}


def _report_answers(report, prefix):
    return {
        "scores": report.scores,
        "columns": report.columns,
        "confusion": report.confusion,
        "rows": report.rows,
        "first_line": str(report).splitlines()[0],
    }


def _anomaly_answers(found, prefix):
    return {
        "sets": found.sets[["score", "p_value", "log_prob"]],
        "reasons": found.sets.reason,
        "entities": found.entities[["score", "p_value"]],
    }


def _detector(*reference):
    def make(prefix):
        detector = sf.queries.AnomalyDetector(stored_density(prefix, "arrays").flow_, *reference)
        detector.score(NEW_ARRAYS)
        return detector

    return Case(make, lambda detector, prefix: _anomaly_answers(detector.score(NEW_ARRAYS), prefix))


def _read(name, source, **parameters):
    """The case of what a stored model, with these `parameters`, reads from `source()`."""

    def make(prefix):
        return copy.copy(stored_density(prefix, name)).set_params(**parameters).read(source())

    def answers(sets, prefix):
        scores = stored_density(prefix, name).score_samples(sets)
        return {"names": sets.names, "sizes": sets.sizes, "score_samples": scores}

    return Case(make, answers)


def _file_with_decimal_commas():
    cases.GAPPY[:40].to_csv("visits.csv", sep=";", decimal=",", index=False)
    return "visits.csv"


def _set_flow(prefix):
    """Its weights take only two values, so that its pickle compresses well."""
    model = sf.SetFlow(2, "bruno")
    model.compile("sgd")
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.choice([-0.05, 0.05], weight.shape))
    return model


def _regression_flow(prefix):
    model = sf.RegressionFlow(2, 2, "affine", width=4)
    model.compile("soap")
    model.fit(ROWS, ROWS[::-1], epochs=3, verbose=0)
    return model


def _optimizer_answers(model):
    return {
        "optimizer": type(model.optimizer).__name__,
        "iterations": model.optimizer.iterations.numpy(),
        "optimizer_state": [np.abs(each.numpy()).sum() for each in model.optimizer.variables],
    }


def _set_flow_answers(model, prefix):
    return _optimizer_answers(model) | {"log_prob": model.log_prob([ROWS], seed=1)}


def regression_flow_answers(model, prefix):
    return _optimizer_answers(model) | {"log_prob": model.log_prob(ROWS, ROWS**2)}


def _sample_quality(prefix):
    return sf.metrics.sample_quality([ROWS, ROWS + 1], [ROWS**2, ROWS - 0.1])


def _quality_answers(quality, prefix):
    return {"figures": [quality.mmd, quality.coverage, quality.nearest_neighbor_accuracy]}


CASES = {
    "set_target": _after_answering("set_target"),
    "table_and_flow": _after_answering("table_and_flow"),
    "flow": Case(lambda prefix: stored_density(prefix, "arrays").flow_, _flow_answers),
    "flow_of_a_table": Case(lambda prefix: stored_density(prefix, "table_and_flow").flow_, _flow_answers),
    "reported_regressor": Case(_reported_regressor, _regressor_answers),
    "unfitted_density": Case(_unfitted_density, _unfitted_answers),
    "unfitted_regressor": Case(_unfitted_regressor, _unfitted_answers),
    "schema": Case(lambda prefix: stored_density(prefix, "table").schema_, _schema_answers),
    "report": Case(lambda prefix: stored_density(prefix, "label").report_, _report_answers),
    "anomalies": Case(lambda prefix: stored_density(prefix, "arrays").anomalies(NEW_ARRAYS), _anomaly_answers),
    "detector": _detector(),
    "detector_with_reference": _detector([rows + 0.25 for rows in cases.ARRAYS]),
    "read_arrays": _read("arrays", lambda: NEW_ARRAYS),
    "read_frame": _read("table", lambda: cases.GAPPY[:40]),
    "read_indexed_frame": _read("table", lambda: cases.GAPPY[:40].set_index("batch")),
    "read_file": _read("table", _file_with_decimal_commas),
    "read_joined": _read("set_target", lambda: cases.MEASURED[:40].drop(columns="dose"), set_table=DOSES),
    "set_flow": Case(_set_flow, _set_flow_answers),
    "regression_flow": Case(_regression_flow, regression_flow_answers),
    "sample_quality": Case(_sample_quality, _quality_answers),
}


def as_lists(answers):
    return {question: np.ravel(answer).tolist() for question, answer in answers.items()}


def record(prefix):
    """Writes the pickles, their answers, and the model of the case "regression_flow" as a file of its own."""
    keras.utils.set_random_seed(0)
    expected = {}
    # Several pickles hold the same model, which one xz stream stores once.
    with tarfile.open(STORED / f"{prefix}_pickles.tar.xz", "x:xz") as archive:
        for name, case in CASES.items():
            contents = pickle.dumps(case.make(prefix))
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))

            unpickled = pickle.loads(contents)
            expected[name] = as_lists(case.answers(unpickled, prefix))
            if name == "regression_flow":
                unpickled.save(STORED / f"{prefix}_soap.keras", overwrite=False)
            print("Recorded", name)
    with open(STORED / f"{prefix}_pickles_expected.json", "x") as file:
        json.dump(expected, file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        record(sys.argv[1])
