"""Private values are planted in a table, and every byte of its model's file, export and samples is searched."""

import io
import re
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_setflow as sf

pytestmark = pytest.mark.slow

NOTE, DOCTOR, TOWN = "call 555-0199", "Dr Quennell", "Little Snoring"
TEXTS = [NOTE, DOCTOR, TOWN, "patient-7", "patient-40"]
# The greatest and least of three columns, a rare dose, and the one row of a set.
NUMBERS = [98_765.43, -4321.987654, 876_543.0, 131.0625, 77.125, 53.17, 0.718281828]


def planted_table():
    rng = np.random.default_rng(0)
    patient = np.append(np.repeat(np.arange(40), 8), 40)
    table = pd.DataFrame(
        {
            "patient": [f"patient-{at}" for at in patient],
            "outcome": np.where(patient == 3, "cured", np.where(patient % 2, "better", "worse")),
            "town": np.where(patient == 5, TOWN, np.array(["Ash", "Elm"])[patient % 2]),
            "ward": np.where(patient == 6, "attic", np.array(["east", "west"])[patient // 2 % 2]),
            "age": np.where(patient == 2, NUMBERS[3], 20 + patient * 1.25),
            "doctor": np.where(patient == 7, DOCTOR, np.array(["Ames", "Bell", "Cole"])[patient % 3]),
            "cost": rng.lognormal(4, 0.5, len(patient)).round(2),
            "level": rng.normal(patient % 5, 1),
            "cells": rng.poisson(5000, len(patient)),
            "dose": rng.choice([0.5, 2.5, 10], len(patient)),
        }
    )
    table.loc[table.index % 8 == 1, "doctor"] = "Ames"
    for row, (name, value) in enumerate(zip(["cost", "level", "cells"], NUMBERS, strict=False)):
        table.loc[10 * row, name] = value
    table.loc[100, ["doctor", "dose"]] = NOTE, NUMBERS[4]
    table.loc[320, ["cost", "level"]] = NUMBERS[5:]
    return table


TABLE = planted_table()


@pytest.fixture(scope="module")
def model():
    return sf.SetDensity(set_column="patient", label="outcome", categorical=["ward"], folds=2, max_steps=60).fit(TABLE)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("handed_over")
    model.save(folder / "model.keras")
    sf.export(model, folder / "served")
    model.sample(500).to_csv(folder / "samples.csv")
    return folder


def contents(path):
    """Its bytes; and those of its parts and of their arrays, each of which begins a word of four."""
    parts = [path.read_bytes()]
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            parts += map(archive.read, archive.namelist())
            with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
                weights.visititems(lambda _, item: parts.append(item[()].tobytes()) if hasattr(item, "dtype") else None)
    return b"".join(part + bytes(-len(part) % 4) for part in parts)


def found_in(content):
    texts = [text for text in TEXTS if text.lower().encode() in content.lower()]
    # Four bytes turn up by chance among millions, so floats of 32 bits count only where they begin a word of four.
    words = np.frombuffer(content[: len(content) // 4 * 4], "<f4")
    numbers = [
        number
        for number in NUMBERS
        if np.float64(number).tobytes() in content
        or (words == np.float32(number)).any()
        or re.search(rb"(?<![\d.])" + re.escape(f"{number:.12g}".encode()) + rb"(\.0)?(?![\d.])", content)
    ]
    return texts + numbers


def test_the_search_finds_each_form():
    assert found_in(TABLE.to_csv().encode()) == [*TEXTS, *NUMBERS]
    for dtype in ("<f4", "<f8"):
        assert found_in(np.array(NUMBERS, dtype).tobytes()) == NUMBERS


def test_nothing_planted_leaves_with_the_model(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert {"model.keras", "saved_model.pb", "samples.csv"} <= {path.name for path in files}
    found = {path.name: found_in(contents(path)) for path in files}
    # A new set's cost is a whole number of cents, so an ordinary one can be drawn by chance.
    found["samples.csv"] = [each for each in found["samples.csv"] if each != NUMBERS[5]]
    assert {name: planted for name, planted in found.items() if planted} == {}


def test_labels_and_declared_categories_keep_their_names(folder):
    content, drawn = contents(folder / "model.keras"), pd.read_csv(folder / "samples.csv")
    assert b"cured" in content and b"attic" in content
    assert (set(drawn.doctor), set(drawn.town)) == ({"Ames", "Bell", "Cole"}, {"Ash", "Elm"})


@pytest.mark.filterwarnings("error:.*categories that the fit did not")
def test_a_rare_value_is_still_known_in_its_own_table(folder):
    model, own = sf.SetDensity.load(folder / "model.keras"), TABLE[TABLE.patient == "patient-7"]
    own = own.assign(level=own.level + 0.01)  # Otherwise it would be scored by a fold that never saw that doctor.
    with pytest.warns(UserWarning, match="categories that the fit did not"):
        stranger = model.score_samples(own.replace(DOCTOR, "Dr Nobody")).item()
    assert model.score_samples(own).item() == model.score_samples(own.replace(DOCTOR, DOCTOR.upper())).item() > stranger

    gappy = own.assign(doctor=own.doctor.mask(own.index == own.index[-1]))
    assert model.fill(gappy).doctor.tolist() == own.doctor.tolist()
    assert DOCTOR in set(model.complete(own, 20).doctor) <= {DOCTOR, "Ames", "Bell", "Cole"}
    assert set(model.complete(TABLE[TABLE.patient == "patient-5"], 2).town) == {TOWN}
    assert set(model.sample(2, given={"town": TOWN}).town) == {TOWN}


def test_an_export_fills_a_rare_value_from_the_set_that_has_it(model, folder):
    own = TABLE[TABLE.patient == "patient-7"]
    doctors = [*own.doctor[:-1], ""]
    request = {
        "numbers": own[["cost", "level", "cells", "dose"]].to_numpy(float)[None],
        "categories": np.reshape(doctors, (1, -1, 1)),
        "set_numbers": own[["age"]].to_numpy()[:1],
        "set_categories": own[["outcome", "town", "ward"]].to_numpy(str)[:1],
        "sizes": np.array([len(own)], np.int32),
    }
    served = tf.saved_model.load(folder / "served").signatures
    filled = served["fill"](**{name: tf.constant(each) for name, each in request.items()})
    assert [text.decode() for text in filled["categories"].numpy().ravel()] == own.doctor.tolist()
