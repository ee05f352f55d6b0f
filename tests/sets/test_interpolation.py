import numpy as np
import pytest

import tfp_setflow as sf


def test_the_path_joins_its_ends_whatever_the_order_of_their_rows(tiny_model, make_sets):
    model, (start, end) = tiny_model(num_classes=2), make_sets([30, 30])
    path = sf.interpolate(model, start, end, 5, condition=1).numpy()
    np.testing.assert_allclose(path[0], start, atol=1e-9)
    np.testing.assert_allclose(sorted(path[-1].tolist()), sorted(end.tolist()), atol=1e-9)
    assert min(sf.metrics.chamfer(path[2], each) for each in (start, end)) > 1e-3

    first, second = (np.random.default_rng(seed).permutation(30) for seed in range(2))
    np.testing.assert_allclose(sf.interpolate(model, start[first], end[second], 5, 1), path[:, first], atol=1e-9)
    np.testing.assert_allclose(sf.interpolate(model, start, start[second], 5, 1), [start] * 5, atol=1e-9)

    with pytest.raises(ValueError, match="sets of one size, but got 30 and 29"):
        sf.interpolate(model, start, end[1:], condition=1)
    with pytest.raises(ValueError, match="steps is 1"):
        sf.interpolate(model, start, end, 1, condition=1)
