"""Records a release: each case's model, a checkpoint from the middle of its fit, its answers, and some pickles.

Run it once, on the released code, with the prefix of the new files. It never replaces a file.

    PYTHONPATH=.:tests python tests/release/record.py v6
"""

import dataclasses
import gzip
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import cases

from tfp_setflow.sets import plan as flow_plan
from tfp_setflow.sets import presets
from tfp_setflow.tables import plan as part_plan
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.training.checkpoint import Checkpoint

STORED = Path(__file__).parent / "stored"
NARROW = {"entity_hidden": (8, 16), "set_hidden": (16,), "widths": (16, 8, 8), "components": 6}


def narrow_surface(*sizes):
    """The default for scans with small networks. A checkpoint holds its layers, so a resumed fit needs no patch."""
    with mock.patch.object(presets, "_GLOBAL_SIZE", 6), mock.patch.object(presets, "_prior", lambda *_: ()):
        architecture = presets.surface(*sizes)
    for layer in architecture.layers:
        layer.settings.update({name: value for name, value in NARROW.items() if name in layer.settings})
    return architecture


def narrow_rows(*sizes, **named):
    return dataclasses.replace(RowSizes(*sizes, **named), width=6)


def fit_and_keep_checkpoint(case, kept):
    save = Checkpoint.save

    def save_and_copy(checkpoint, run, state):
        save(checkpoint, run, state)
        is_trial = " in " in run
        if run.startswith(case.run) and not is_trial and state.step >= 40 and not kept.exists():
            shutil.copyfile(checkpoint.path, kept)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(Checkpoint, save=save_and_copy, is_due=lambda _: True),
        mock.patch.object(flow_plan, "surface", narrow_surface),
        mock.patch.object(part_plan, "RowSizes", narrow_rows),
    ):
        return case.fit(Path(folder, "checkpoint.npz"))


def record(prefix):
    for name, case in cases.CASES.items():
        stem = STORED / f"{prefix}_{name}"
        model = fit_and_keep_checkpoint(case, Path(f"{stem}_checkpoint.npz"))
        model.save(f"{stem}.keras", overwrite=False)
        with open(f"{stem}_expected.json", "x") as file:
            json.dump(cases.answers(name, model), file)
        if name in cases.PICKLED:
            with gzip.open(f"{stem}.pickle.gz", "xb") as file:
                pickle.dump(model, file)
        print("Recorded", stem)


if __name__ == "__main__":
    record(sys.argv[1])
