import numpy as np
import pytest

import tfp_setflow as sf


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_an_offset_rotates_the_coordinates(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(4, size)).astype(np.float32)
    plain = sf.bijectors.Coupling(size, hidden=(4,))
    for weight in plain.trainable_variables:
        weight.assign(rng.normal(0, 0.5, weight.shape).astype(np.float32))
    for offset in range(size + 1):
        moved, log_det = plain.copy(offset=offset).forward_and_log_det(np.roll(rows, offset, -1))
        expected, expected_log_det = plain.forward_and_log_det(rows)
        np.testing.assert_array_equal(moved, np.roll(expected, offset, -1))
        np.testing.assert_array_equal(log_det, expected_log_det)
        assert (expected.numpy() != rows).any(0).sum() == max(size // 2, 1)
