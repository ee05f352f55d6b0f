"""Every name, argument, flag, result column and serving signature of a release is still offered.

The files in stored/ were written by the release that their name gives, and are never written again.
"""

import gzip
import io
import json
import pickle
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import inputs
import numpy as np
import pandas as pd
import pytest
import surface

import tfp_setflow as sf
from tfp_setflow.cli import usage
from tfp_setflow.cli.setflow import main

STORED = Path(__file__).parent / "stored"
FILES = {"fit": "a", "export": "a", "info": "a", "rank": "a b c"}


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


def accepts_the_same_calls(old, new):
    """Released arguments keep their name, default and place. A new one is optional, and comes after them."""
    positional = [each for each in old if each[1] in ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")]
    kept = all(each in new or [each[0], "POSITIONAL_OR_KEYWORD", each[2]] in new for each in old)
    added = [each for each in new if each[0] not in [name for name, *_ in old]]
    are_optional = all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    return new[: len(positional)] == positional and kept and are_optional


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda a, b=1, d=0, *, c=2, e=0: None, True),
        (lambda b=1, a=0, *, c=2: None, False),
        (lambda a, b=3, *, c=2: None, False),
        (lambda a, b=1: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_a_break_would_be_noticed(changed, is_compatible):
    old = surface.arguments(lambda a, b=1, *, c=2: None)
    assert accepts_the_same_calls(old, surface.arguments(changed)) == is_compatible


def test_names_and_arguments():
    released, offered = stored("v1_names"), surface.names()
    assert [name for name in released if name not in offered] == []
    assert [name for name, old in released.items() if old and not accepts_the_same_calls(old, offered[name])] == []


@pytest.mark.parametrize(("command", "defaults"), stored("v1_flags").items())
def test_flags_and_their_defaults(command, defaults):
    _, _, offered = usage.parse([command, *FILES.get(command, "a b").split()])
    # "auto" is "latent" for all but surfaces, whose model answers all that "latent" does.
    found = {name: offered[name].default_unparsed for name in defaults}
    assert {name: "latent" if own == "auto" else own for name, own in found.items()} == defaults


def test_every_way_to_spell_a_flag():
    line = "fit --nodrop_gaps a -seed=3 --skip_bad_files=true --bounds -5,5 b --columns=u,v -- -c"
    _, paths, given = usage.parse(line.split())
    assert list(map(str, paths)) == ["a", "b", "-c"]
    assert (given.drop_gaps, given.seed, given.skip_bad_files, given.bounds) == (False, 3, True, "-5,5")
    assert given.columns == ["u", "v"]


@pytest.mark.parametrize(("name", "defaults"), stored("v1_experiment_flags").items())
def test_an_experiment_lists_its_flags_without_waiting_for_tensorflow(name, defaults):
    command = [sys.executable, "-X", "importtime", "-m", f"experiments.{name}", "--helpxml"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    listed = ElementTree.fromstring(result.stdout).iter("flag")
    offered = {each.findtext("name"): each.findtext("default") for each in listed if each.findtext("key")}
    assert {flag: offered.get(flag) for flag in defaults} == defaults
    assert "absl" in result.stderr
    assert "tensorflow" not in result.stderr


@pytest.fixture(scope="module")
def models():
    """As a release pickled them: two from `setflow fit`, a conditioned SetFlow and a RegressionFlow."""
    loaded = pickle.loads(gzip.decompress((STORED / "v1_models.pickle.gz").read_bytes()))
    return dict(zip(stored("v1_signatures"), loaded, strict=True))


def test_pickled_models_give_their_numbers(models):
    rows, houses = inputs.readings()[["temp", "parts"]].to_numpy()[:6], inputs.houses()[:3]
    questions = [([rows], 0), (houses[["area", "town"]], houses.price), ([rows], [1, 2, 3]), ([[1, 2, 3]], [[0, 1]])]
    for model, question, expected in zip(models.values(), questions, stored("v1_models_expected"), strict=True):
        np.testing.assert_allclose(model.log_prob(*question), expected, rtol=1e-4)


@pytest.mark.parametrize(("name", "released"), stored("v1_signatures").items())
def test_serving_signatures(models, name, released, tmp_path):
    sf.export(models[name], tmp_path / "1")
    offered = surface.signatures(tmp_path / "1")
    for key, signature in released.items():
        for side, specs in signature.items():
            assert list(offered[key][side]) == list(specs)
            for (dtype, shape), (old_dtype, old_shape) in zip(offered[key][side].values(), specs.values(), strict=True):
                # An input that is declared without a shape takes every request that it took before.
                assert (dtype, old_shape if shape is None and side == "inputs" else shape) == (old_dtype, old_shape)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    inputs.write(folder)
    for path in STORED.glob("*.keras"):
        shutil.copy(path, folder)
    return folder


@pytest.mark.parametrize(("line", "lines"), stored("v1_results").items(), ids=list(stored("v1_results")))
def test_a_stored_model_answers_a_command_as_it_did(folder, line, lines, capsys, monkeypatch, load_once):
    monkeypatch.chdir(folder)
    main(shlex.split(line))
    text = Path("rows.csv").read_text() if "rows_output" in line else capsys.readouterr().out
    if line.startswith("info"):
        assert [each for each in lines if each not in text.splitlines()] == []
        return
    expected = pd.read_csv(io.StringIO("\n".join(lines)))
    found = pd.read_csv(io.StringIO(text)).iloc[: len(expected), : expected.shape[1]]
    pd.testing.assert_frame_equal(found, expected, rtol=2e-3, atol=2e-3)
