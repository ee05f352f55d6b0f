import json

import numpy as np
import pytest
from commands import output, run
from matplotlib.image import imread

from experiments.support.likelihood_table import Cell, plot_minutes


def leave_run(folder, scores, flowscan=None, **changed):
    """What a finished run of `modelnet` on real shapes leaves, but for its model."""
    folder.mkdir(parents=True)
    metrics = {"protocol": "default", "data": "prepared", "likelihood": "lower_bound", "validation_curve": [[1, 2.5]]}
    (folder / "metrics.json").write_text(json.dumps({**metrics, "test_nats_per_point_by_shape": scores, **changed}))
    if flowscan:
        (folder / "flowscan.json").write_text(json.dumps({"test_nats_per_point_by_shape": flowscan}))


def test_finished_runs_are_tabled_and_only_flowscans_protocol_meets_flowscan(tmp_path):
    leave_run(tmp_path / "out" / "paper-chair-15", [1, 3])
    leave_run(tmp_path / "out" / "default-chair-10", [3, 4], flowscan=[2, 5])
    output("table1", tmp_path, "--data_dir=unread", "--output_dir=out", "--tasks=chair")
    ours, flowscans = (tmp_path / "out" / "table.md").read_text().split("Under FlowScan's protocol")
    assert "| `paper` (lower bound) |  | 2.000 +- 2.000 in 15 min |  |  |" in ours
    assert "| Set Flow, published | 4.1 | 2.045 | 2.143 | 2.311 |" in ours
    assert "3.500 +- 1.000 in 10 min" in ours
    assert "FlowScan" not in ours
    assert "3.500 +- 3.000 in 10 min |\n| FlowScan, published | 4.81 | 2.58 |" in flowscans


@pytest.mark.parametrize(
    ("changed", "flag", "message"),
    [
        ({"protocol": "flowscan"}, "--tasks=chair", "last tested under 'flowscan'"),
        ({"data": "procedural"}, "--tasks=chair", "holds a run on procedural shapes"),
        ({}, "--tasks=sofa", "must be among airplane, chair"),
        ({}, "--tasks=", "none of these --presets"),
    ],
)
def test_a_run_that_does_not_belong_is_refused(tmp_path, changed, flag, message):
    leave_run(tmp_path / "out" / "paper-chair-15", [1, 3], **changed)
    result = run("table1", tmp_path, "--data_dir=unread", "--output_dir=out", "--presets=paper", flag)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("is_real", "levels"), [(True, [3.75]), (False, [])])
def test_the_plot_has_a_published_line_only_for_real_shapes(is_real, levels):
    cell = Cell("pilet", "airplane", 10, "exact", np.array([3.0, 4.0]), [[5, 3.1], [10, 3.2]], None)
    curve, end, *published = plot_minutes([cell], is_real).axes[0].lines
    np.testing.assert_array_equal(curve.get_xydata(), cell.validation_curve)
    np.testing.assert_array_equal(end.get_xydata(), [[10, 3.5]])
    assert [line.get_ydata()[0] for line in published] == levels


@pytest.mark.slow
def test_a_missing_cell_is_trained_once(tmp_path):
    flags = "--presets=bruno", "--time_factor=0.002", "--output_dir=out"
    assert "Training out/bruno-airplane-0.02" in output("table1", tmp_path, *flags)
    metrics = json.loads((tmp_path / "out" / "bruno-airplane-0.02" / "metrics.json").read_text())
    assert max(score for _, score in metrics["validation_curve"]) == metrics["validation_nats_per_point"]
    again = output("table1", tmp_path, *flags)
    assert "Training out" not in again
    assert f"`bruno` (exact) | {metrics['test_nats_per_point']:.3f}" in again
    assert "published" not in again
    assert imread(tmp_path / "out" / "minutes.png").std() > 0.02
