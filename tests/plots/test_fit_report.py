import numpy as np
import pytest

from tfp_setflow.plots.fits import plot_set_fit


@pytest.mark.parametrize("rounded", [np.round, np.array], ids=["counts", "amounts"])
def test_impossible_samples_show_in_the_histogram(rounded):
    rng = np.random.default_rng(0)
    data, samples = rounded(rng.exponential(3, (20, 50, 1))), rounded(rng.normal(3, 4, (20, 50, 1)))
    samples[0, 0] = -1e6
    axes = plot_set_fit(data, samples, ["ticks"]).axes[0]
    shares, edges, _ = axes.patches[1].get_data()
    below = np.mean(samples < data.min())
    assert shares.sum() == pytest.approx(1)
    assert shares[edges[1:] <= data.min()].sum() == pytest.approx(below, abs=0.08)
    assert f"{below:.1%} of samples below all data" in [text.get_text() for text in axes.get_legend().texts]
