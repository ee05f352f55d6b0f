"""Files that are larger than `max_megabytes` are fitted from the disk."""

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main
from tfp_setflow.io.portions import spilled
from tfp_setflow.sets.training_sets import TrainingSets
from tfp_setflow.tables.batches import BatchSampler


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Each of 400 sets is known by the whole part of `mark`. The last file alone has the class "rare"."""
    folder, rng = tmp_path_factory.mktemp("shards"), np.random.default_rng(0)
    for part, names in enumerate(np.split(np.repeat(np.arange(400), 6), 10)):
        kinds = np.where(names >= 394, "rare", np.where(names % 2, "odd", "even"))
        table = {
            "id": names,
            "kind": kinds,
            "mark": names + rng.uniform(0.2, 0.8, 240),
            "v": rng.normal(3 * (names % 2)),
        }
        pd.DataFrame(table).to_csv(folder / f"{part}.csv", index=False)
    return folder


def small(**options):
    return sf.SetDensity(**{"set_column": "id", "label": "kind", "max_megabytes": 0.1, "max_steps": 60} | options)


@pytest.mark.parametrize("preset", ["auto", "bruno"])
def test_the_sample_and_the_rest_are_all_the_sets_once(shards, preset):
    sample = small(preset=preset).read(shards, stream=True)
    parts = [sample, *sample.rest()]
    assert sorted(name for part in parts for name in part.names) == sorted(small(preset=preset).read(shards).names)
    assert max(len(part.names) for part in parts) < 130
    assert sum(int(name.split(":")[1]) >= 394 for name in sample.names) >= 5
    assert small(preset=preset, folds=2).read(shards, stream=True).rest is None


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "source"), [("auto", BatchSampler), ("bruno", TrainingSets)])
def test_training_draws_from_all_files_with_their_labels(shards, preset, source, monkeypatch, tmp_path):
    batch, seen = source.batch, {}

    def watched(self, among, *arguments):
        sets, conditions = drawn = batch(self, among, *arguments)
        if len(among) > 200:
            seen.update(
                (int(np.median(rows[:, 0])), str(np.ravel(own)[:3])) for rows, own in zip(sets, conditions, strict=True)
            )
        return drawn

    monkeypatch.setattr(source, "batch", watched)
    flags = "--set_column=id", "--label=kind", "--max_megabytes=0.1", "--max_steps=60", f"--preset={preset}"
    main(["fit", str(shards), *flags, f"--output={tmp_path}/m.keras"])
    model = sf.SetDensity.load(tmp_path / "m.keras")
    assert (model.report_.sets, model.report_.rows, list(model.classes_)) == (400, 2400, ["even", "odd", "rare"])
    assert 350 < len(seen) < 400, "all but the validation sets"
    if source is TrainingSets:
        assert {(name % 2, label) for name, label in seen.items() if name < 394} == {(0, "[0]"), (1, "[1]")}
    assert np.mean(model.predict(shards / "3.csv") == ["even", "odd"] * 20) > 0.95


def test_spilled_arrays_are_the_joined_ones():
    parts = [(np.arange(6.0).reshape(3, 2).T + at, np.zeros((at, 0)), np.arange(at) > 0) for at in range(3)]
    for found, own in zip(spilled(iter(parts)), zip(*parts, strict=True), strict=True):
        np.testing.assert_array_equal(found, np.concatenate(own), strict=True)
