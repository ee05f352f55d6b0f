import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow import metrics


def brute_chamfer(first, second):
    squares = ((first[:, None] - second) ** 2).sum(-1)
    return squares.min(0).mean() + squares.min(1).mean()


def brute_emd(first, second):
    return min(np.linalg.norm(first - order, axis=-1).mean() for order in itertools.permutations(second))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 4), st.integers(0, 999))
def test_distances_equal_brute_force(size, other_size, columns, seed):
    rng = np.random.default_rng(seed)
    first, second, third = (5e6 + rng.normal(size=(count, columns)) for count in (size, size, other_size))
    assert metrics.chamfer(first, third) == pytest.approx(brute_chamfer(first, third))
    assert metrics.emd(first, second) == pytest.approx(brute_emd(first, second))


@pytest.mark.parametrize(("distance", "brute"), [("chamfer", brute_chamfer), ("emd", brute_emd)])
def test_quality_equals_its_definitions(distance, brute, monkeypatch):
    monkeypatch.setattr(metrics.quality, "_ANCHORS", 20)  # As in large clouds, most points are no anchors.
    rng = np.random.default_rng(0)
    samples, references = rng.normal(0, 0.6, (9, 4, 2)), rng.normal(size=(9, 4, 2))
    clouds = [*samples, *references]
    nearest = [min(set(range(18)) - {i}, key=lambda j: brute(clouds[i], clouds[j])) for i in range(18)]
    quality = metrics.sample_quality(samples, references, distance)
    assert quality.mmd == pytest.approx(np.mean([min(brute(s, r) for s in samples) for r in references]))
    assert quality.coverage == len({np.argmin([brute(s, r) for r in references]) for s in samples}) / 9
    assert quality.nearest_neighbor_accuracy == np.mean([(i < 9) == (j < 9) for i, j in enumerate(nearest)])


@pytest.mark.parametrize("distance", ["chamfer", "emd"])
def test_large_clouds_need_no_matrix_of_all_pairs(distance):
    clouds = np.random.default_rng(0).normal(size=(4, 20_000, 3))
    tracemalloc.start()
    quality = metrics.sample_quality(clouds[:2] * 1.5, clouds[2:], distance)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert quality.nearest_neighbor_accuracy == 1
    assert peak < 50e6  # One such matrix would take 3.2 GB.


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda good: metrics.chamfer(good, good[:, :2]), "second has 2 columns, but first has 3"),
        (lambda good: metrics.chamfer(good[:0], good), "first has shape"),
        (lambda good: metrics.emd(good, good[:2]), "got 4 and 2"),
        (lambda good: metrics.emd(*np.zeros((2, 9000, 3))), "past a matching's limit"),
        (lambda good: metrics.sample_quality([good] * 2, [good, good * np.nan]), "reference 1 holds NaN"),
        (lambda good: metrics.sample_quality([good] * 3, [good] * 2), "3 samples and 2 references"),
        (lambda good: metrics.sample_quality([good] * 2, [good] * 2, "l2"), "'chamfer' or 'emd'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((4, 3)))
