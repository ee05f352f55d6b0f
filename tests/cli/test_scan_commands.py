"""The commands on scans, with a stored model of benches."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trimesh
from benches import facing

from tfp_setflow.cli.setflow import main
from tfp_setflow.io.ply import parse_ply

MODEL = str(Path(__file__).parents[1] / "release/stored/v6_benches.keras")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, stored_scans):
    monkeypatch.chdir(tmp_path)
    flow = stored_scans("plain").flow_
    monkeypatch.setattr("tfp_setflow.load", lambda _: flow)


def test_the_odd_points_are_red(capsys):
    scan = facing(901)
    scan[:3] = [[0.3, 0, 0.2], [-0.2, 0.1, -0.3], [0, -0.1, 0.3]]
    np.savetxt("scan.pts", scan)
    main(["score", MODEL, "scan.pts", "--rows_output=odd.ply", "--output=sets.csv", "--plot=odd.svg"])
    assert "oddest" in Path("odd.svg").read_text()
    cloud = trimesh.load("odd.ply")
    properties, _ = parse_ply(Path("odd.ply").read_bytes())
    np.testing.assert_array_equal(cloud.vertices, scan)
    assert cloud.colors[:3, :3].tolist() == [[230, 0, 0]] * 3
    assert np.mean(np.ptp(cloud.colors[:, :3], axis=1) == 0) == np.mean(properties["p_value"] >= 0.0495) > 0.9
    assert pd.read_csv("sets.csv").reason[0] == "odd rows"
    with pytest.raises(SystemExit, match="is one of the inputs"):
        main(["score", MODEL, "odd.ply", "--rows_output=odd.ply"])


def test_a_partial_scan_gets_a_file_for_each_answer():
    scan = facing(901)
    half = scan[scan[:, 0] < 0]
    np.savetxt("half.xyz", half)
    main(["complete", MODEL, "half.xyz", "--partial", "--draws=2", "--count=100", "--output=whole.ply"])
    first, second = (np.asarray(trimesh.load(f"whole_{at}.ply").vertices) for at in (1, 2))
    np.testing.assert_array_equal(first[:-100], half)
    assert not np.array_equal(first[-100:], second[-100:])
