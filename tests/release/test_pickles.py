"""What users pickled with a release opens, and gives the numbers that it gave there."""

import importlib
import json
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

import keras
import numpy as np
import pickle_cases
import pytest
from pickle_cases import CASES, STORED

import tfp_setflow as sf
from tfp_setflow import moved

EXPECTED = json.loads((STORED / "v6_pickles_expected.json").read_text())
SLOW = ["set_target", "table_and_flow", "flow_of_a_table", "detector"]
SLOW += ["read_frame", "read_indexed_frame", "read_file", "read_joined"]


def pickled(name):
    with tarfile.open(STORED / "v6_pickles.tar.xz") as archive:
        return archive.extractfile(name).read()


def assert_gives(answers, expected):
    found = pickle_cases.as_lists(answers)
    assert list(found) == list(expected)
    for question, answer in expected.items():
        if any(isinstance(each, str) for each in answer):
            assert found[question] == answer, question
        else:
            np.testing.assert_allclose(found[question], answer, rtol=2e-3, atol=2e-3, err_msg=question)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in CASES]
)
def test_a_pickle_gives_its_numbers(name):
    unpickled = pickle.loads(pickled(name))
    assert_gives(CASES[name].answers(unpickled, "v6"), EXPECTED[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flow_of_a_table", "reported_regressor", "detector_with_reference", "read_file"])
def test_pickled_again_it_gives_them_too_and_holds_no_reader_of_released_classes(name):
    again = pickle.dumps(pickle.loads(pickled(name)))
    assert moved.__name__.encode() not in again
    assert_gives(CASES[name].answers(pickle.loads(again), "v6"), EXPECTED[name])


def test_a_pickled_schema_is_that_of_the_models_file():
    assert pickle.loads(pickled("schema")) == pickle_cases.stored_density("v6", "table").schema_


@pytest.mark.parametrize("load", [sf.load, keras.saving.load_model])
def test_a_file_brings_back_the_state_of_soap(load):
    model = load(STORED / "v6_soap.keras")
    assert_gives(pickle_cases.regression_flow_answers(model, "v6"), EXPECTED["regression_flow"])


@pytest.mark.parametrize(("released", "reader"), moved.RELEASED_CLASSES.items(), ids=list(moved.RELEASED_CLASSES))
def test_every_released_name_leads_to_its_reader(released, reader):
    """A module that still has the name must not have given it to another class."""
    module, name = released.split(":")
    found = getattr(importlib.import_module(f"tfp_setflow.{module}"), name)
    if isinstance(reader, str):
        assert found is moved.resolve(reader)
    else:
        assert found is reader or found.__module__ == f"tfp_setflow.{module}"


def test_what_the_readers_need_exists():
    assert callable(moved.resolve(moved.MODEL_FROM_BYTES))
    assert callable(moved.resolve(moved.REFERENCE_FROM_DICT))
    assert {"FittedFlow", "FittedTable"} <= set(moved.resolve(moved.DENSITY_MODEL_CLASSES))


def test_a_name_that_no_release_pickled_is_not_made_up():
    with pytest.raises(ImportError, match="cannot import name 'Layer'"):
        from tfp_setflow.estimators.report import Layer  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tfp_setflow.estimators.loading")


def test_a_pickle_opens_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).rows, 'tensorflow' in sys.modules)"
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickled("report"), cwd=root)
    assert printed.decode().split() == [str(EXPECTED["report"]["rows"][0]), "False"]
