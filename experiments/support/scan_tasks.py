"""What users do with a model of scans, each scored shape by shape beside its rival."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from experiments.support import scan_faults, scan_rivals
from experiments.support.duels import placements
from experiments.support.margins import with_margin
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.metrics import chamfer

_OBSERVED, _DENSE, _NEIGHBORS, _SHOWN = 256, 1024, (2, 3, 4, 6, 8, 12), 6


def report(model: Any, name: str, training: np.ndarray, scans: np.ndarray, picture: Path) -> None:
    from tfp_setflow.plots.clouds import plot_cloud_rows

    library, rng = scan_rivals.Library(training), np.random.default_rng(0)
    print(f"{'task':48}{'ours':>8}{'rival':>8}  difference, with two standard errors")
    _densify(model, scans, rng)
    shown = _complete(model, scans, library, rng)
    _find(
        "10 stray points, AUROC", model, [scan_faults.with_strays(scan, rng) for scan in scans], scan_rivals.isolation
    )
    bulging = [scan_faults.with_bulge(scan, rng) for scan in scans]
    _find("a bulge, AUROC", model, bulging, lambda scan: scan_rivals.distances_to(library.nearest(scan), scan))
    part, remove = ("leg", scan_faults.without_leg) if name == "chair" else ("wing tip", scan_faults.without_wing_tip)
    _flag(f"a missing {part}, AUROC of shapes", model, scans, [remove(scan, rng) for scan in scans], library)
    with atomic_write(picture) as temporary:
        plot_cloud_rows({title: list(row[:_SHOWN]) for title, row in shown.items()}).savefig(temporary)


def _densify(model: Any, scans: np.ndarray, rng: np.random.Generator) -> None:
    """The rival gets the number of neighbours that is best on these very shapes."""
    observed, unseen = scans[:, :_OBSERVED], scans[:, _OBSERVED:]
    theirs = [
        _chamfers([scan_rivals.between_neighbors(rows, _DENSE, count, rng) for rows in observed], unseen)
        for count in _NEIGHBORS
    ]
    ours = _chamfers(_clouds(model.complete(observed, _DENSE)), unseen)
    _say("densify, 1000 x Chamfer", ours, min(theirs, key=np.mean))


def _complete(model: Any, scans: np.ndarray, library: scan_rivals.Library, rng: np.random.Generator) -> dict[str, Any]:
    normals = scan_faults.directions(len(scans), rng)
    halves = [scan[scan @ normal > 0] for scan, normal in zip(scans, normals, strict=True)]
    ours, fits = _clouds(model.complete(halves, partial=True)), list(map(library.best_fit, halves))
    theirs = [np.concatenate(pair) for pair in zip(halves, fits, strict=True)]
    told = [
        np.concatenate([half, fit[fit @ normal < 0]]) for half, fit, normal in zip(halves, fits, normals, strict=True)
    ]
    _say("complete a half, 1000 x Chamfer", _chamfers(ours, scans), _chamfers(theirs, scans))
    _say("  with a rival that is told the plane", _chamfers(ours, scans), _chamfers(told, scans))
    return {"half": halves, "completed": ours, "rival": theirs, "whole": scans}


def _find(title: str, model: Any, damaged: list[tuple[np.ndarray, np.ndarray]], rival: Any) -> None:
    points = model.anomalies([scan for scan, _ in damaged]).entities.groupby("set", sort=False)
    ours = [roc_auc_score(is_odd, own.score) for (_, is_odd), (_, own) in zip(damaged, points, strict=True)]
    _say(title, np.array(ours), np.array([roc_auc_score(is_odd, rival(scan)) for scan, is_odd in damaged]))


def _flag(title: str, model: Any, scans: np.ndarray, damaged: list[np.ndarray], library: scan_rivals.Library) -> None:
    """Whole shapes are thinned to the sizes of the damaged ones, so that the size gives nothing away."""
    both = [scan[: len(own)] for scan, own in zip(scans, damaged, strict=True)] + damaged
    theirs = [chamfer(library.nearest(scan), scan) for scan in both]
    _say(title, *(placements(*np.reshape(each, (2, -1))) for each in (model.anomalies(both).sets.score, theirs)))


def _clouds(table: Any) -> list[np.ndarray]:
    return [rows[list("xyz")].to_numpy() for _, rows in table.groupby("set", sort=False)]


def _chamfers(clouds: Any, truths: np.ndarray) -> np.ndarray:
    return 1000 * np.array(list(map(chamfer, clouds, truths)))


def _say(title: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    print(f"{title:48}{ours.mean():8.3f}{theirs.mean():8.3f}  {with_margin(ours - theirs)}", flush=True)
