"""Fits airplanes as `setflow fit` does, and measures anomaly scores and completion on unseen shapes.

    python -m experiments.queries --data_dir=DATA --output_dir=OUT

A model that is already in OUT is used again.
"""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.special
from absl import flags
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from experiments.support import shape_flags
from experiments.support.command import leave_unless_chief, run_command
from experiments.support.margins import with_margin
from tfp_setflow.data import modelnet, protocol
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.metrics import chamfer
from tfp_setflow.training import cluster

_MOVED, _DISTANCE, _OBSERVED = 10, 0.1, 64
_JITTERS = np.geomspace(0.003, 0.06, 14)

OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/queries", "Where to write.")
MAX_MINUTES = flags.DEFINE_float("max_minutes", 10, "The most time for the fit.", 0.001)
SPLIT = flags.DEFINE_enum("split", "test", ["validation", "test"], "The shapes to measure on.")
MAX_SHAPES = flags.DEFINE_integer("max_shapes", 200, "The most airplanes, and the most other shapes.", 2)
flags.adopt_module_key_flags(shape_flags)


def fitted(clouds: np.ndarray, path: Path) -> Any:
    import tfp_setflow as sf

    if path.exists():
        leave_unless_chief()
        return sf.load(path)
    noisy = protocol.draw(clouds, clouds.shape[1], np.random.default_rng(0))
    model = sf.SetDensity(max_minutes=MAX_MINUTES.value, folds=0, verbose=cluster.is_chief()).fit(noisy)
    leave_unless_chief()
    model.save(path)
    return model.flow_


def damaged(cloud: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each of the first points moves in whichever of 16 random directions takes it farthest from the rest."""
    directions = rng.normal(size=(_MOVED, 16, 3))
    ends = cloud[:_MOVED, None] + _DISTANCE * directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return np.concatenate([ends[np.arange(_MOVED), KDTree(cloud).query(ends)[0].argmax(1)], cloud[_MOVED:]])


def report_anomalies(model: Any, airplanes: np.ndarray, others: np.ndarray) -> None:
    from sklearn.metrics import roc_auc_score

    from tfp_setflow.queries import AnomalyDetector

    detector, rng = AnomalyDetector(model), np.random.default_rng(0)
    usual, moved = detector.score(airplanes).sets, detector.score([damaged(cloud, rng) for cloud in airplanes])
    print(f"{np.mean(usual.p_value <= 0.05):.1%} of {len(usual)} airplanes have a p-value of at most 0.05.")
    for name, odd in (("other classes", detector.score(others).sets), ("1% of points moved", moved.sets)):
        auroc = roc_auc_score([0] * len(usual) + [1] * len(odd), [*usual.score, *odd.score])
        print(f"AUROC {auroc:.3f} for {len(odd)} sets, {name}; reasons: {odd.reason.value_counts().to_dict()}")
    auroc = roc_auc_score(moved.entities.row < _MOVED, -moved.entities.log_prob)
    print(f"AUROC {auroc:.3f} for the moved points among all points", flush=True)


def report_completion(model: Any, airplanes: np.ndarray, picture: Path) -> None:
    from tfp_setflow.plots.clouds import plot_cloud_rows
    from tfp_setflow.queries import complete, predictive_log_prob

    observed, unseen, size = airplanes[:, :_OBSERVED], airplanes[:, _OBSERVED:], airplanes.shape[1]
    noise = np.random.default_rng(0).normal(size=airplanes.shape)
    copies = observed[:, np.arange(size) % _OBSERVED] + _JITTERS[:, None, None, None] * noise
    completed = [complete(model, rows, size, seed=index) for index, rows in enumerate(observed)]
    squares = np.array([cdist(*pair, "sqeuclidean") for pair in zip(observed, unseen, strict=True)])
    kernels = [scipy.special.logsumexp(-0.5 * squares / jitter**2, 1).mean(1) for jitter in _JITTERS]
    their_scores = kernels - np.log(_OBSERVED * (2 * np.pi * _JITTERS[:, None] ** 2) ** 1.5)
    our_scores = np.array([predictive_log_prob(model, *pair).mean() for pair in zip(observed, unseen, strict=True)])
    ours, *theirs = 1000 * np.array([list(map(chamfer, clouds, unseen)) for clouds in (completed, *copies)])
    likeliest, nearest = their_scores.mean(1).argmax(), np.mean(theirs, 1).argmin()
    for name, own, other, jitter in (
        ("nats an unseen point", our_scores, their_scores[likeliest], _JITTERS[likeliest]),
        ("1000 x Chamfer", ours, theirs[nearest], _JITTERS[nearest]),
    ):
        best = f"copies with the best jitter ({jitter:.3f}) {other.mean():.3f}"
        print(f"{name}: completion {own.mean():.3f}, {best}, difference {with_margin(own - other)}")
        print(f"  completion is the higher on {np.mean(own > other):.0%} of shapes")
    rows = {"observed": observed, "completed": completed, "jittered": copies[nearest], "unseen": unseen}
    with atomic_write(picture) as temporary:
        plot_cloud_rows({name: list(row[:6]) for name, row in rows.items()}).savefig(temporary)


def run() -> None:
    is_real = shape_flags.DATA_DIR.value or shape_flags.DOWNLOAD.value
    splits, _ = shape_flags.read_shapes(modelnet.parse_classes("all" if is_real else "airplane,chair,lamp,table"))
    folder, held, rng = Path(OUTPUT_DIR.value).expanduser(), getattr(splits, SPLIT.value), np.random.default_rng(0)
    airplanes, others = (
        protocol.draw(rng.permutation(held.points[chosen])[: MAX_SHAPES.value], protocol.TEST_SET_SIZE, rng)
        for chosen in (held.labels == 0, held.labels > 0)
    )
    model = fitted(splits.train.points[splits.train.labels == 0], folder / "model.keras")
    report_anomalies(model, airplanes, others)
    report_completion(model, airplanes.astype(float), folder / "completion.png")
    print(f"Wrote model.keras and completion.png in {folder}")


if __name__ == "__main__":
    run_command(run, distributed=True)
