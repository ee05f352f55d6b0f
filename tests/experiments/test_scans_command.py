import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import output

from experiments.support import scan_faults, scan_rivals
from tfp_setflow.data import procedural
from tfp_setflow.metrics import chamfer


def test_the_rivals_short_list_holds_the_nearest_shape():
    shapes = np.array([procedural.dense_shape("chair", 300, np.random.default_rng(seed)) for seed in range(70)])
    library = scan_rivals.Library(shapes[3:])
    for scan in shapes[:3]:
        np.testing.assert_array_equal(library.nearest(scan), min(shapes[3:], key=lambda shape: chamfer(shape, scan)))
    np.testing.assert_array_equal(library.best_fit(shapes[9][shapes[9][:, 0] > 0]), shapes[9])
    bulging, is_moved = scan_faults.with_bulge(shapes[0], np.random.default_rng(0))
    np.testing.assert_array_equal((bulging != shapes[0]).any(1), is_moved)


@pytest.mark.slow
def test_every_task_is_measured_beside_its_rival(tmp_path):
    """The model knows benches, not chairs, but its neighbour mixture needs no more to find stray points."""
    shutil.copy(Path(__file__).parents[1] / "release/stored/v6_benches.keras", tmp_path / "chair.keras")
    text = output("scans", tmp_path, "--classes=chair", "--tasks=answers", "--output_dir=.", "--max_shapes=2")
    rows = re.findall(r"(?m)^(.{48}) *([\d.]+) +([\d.]+)  (\S+) \+-", text)
    assert len(rows) == 6
    for _, ours, theirs, difference in rows:
        assert float(difference) == pytest.approx(float(ours) - float(theirs), abs=2e-3)
    assert float(rows[3][1]) > 0.7
    assert (tmp_path / "chair.png").exists()
