import numpy as np
import pytest

from experiments.support import wide


@pytest.mark.parametrize(("read", "shape"), [(wide.digits, (8, 64)), (wide.house_sales, (6, 12))])
def test_sets_are_dequantised_and_splits_share_no_row(read, shape):
    groups = read()
    rows = [set(map(tuple, np.concatenate(part))) for part in (groups.train, groups.validation, groups.test)]
    assert len(set.union(*rows)) == sum(map(len, rows))
    for sets in (groups.draw(5, np.random.default_rng(0)), groups.cut(groups.test)):
        assert sets.shape[1:] == shape
        assert np.isfinite(sets).all()
        assert len(np.unique(sets)) == sets.size
