import numpy as np
import pandas as pd
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.anomalies.spacing import repetition
from tfp_setflow.columns.segments import Segments

SIZES = st.lists(st.sampled_from([1, 2, 5, 40, 20_000]), min_size=1, max_size=6)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(SIZES)
def test_answers_within_sets_are_those_of_pandas(sizes):
    sets, values = Segments.of_sizes(sizes), tf.constant(np.random.default_rng(0).normal(size=(sum(sizes), 2)))
    truth = pd.DataFrame(values.numpy()).groupby(sets.owner.numpy())
    np.testing.assert_allclose(sets.quantile(sets.sorted(tf.transpose(values)), 0.3), truth.quantile(0.3).T)
    np.testing.assert_allclose(sets.pooled(lambda rows: values[rows], 2), [truth.sum(), truth.max()])

    def answer(_, rows):
        return tf.reduce_min(own := tf.gather(values, rows), 1), tf.cumsum(own, 1)

    least, sums = sets.by_size(answer, lambda _: 2, (2, 2))
    np.testing.assert_allclose(least, truth.min())
    np.testing.assert_allclose(sums, truth.cumsum(), atol=1e-9)


def test_repetition_is_counted_within_each_set():
    rows = np.arange(30.0)[:, None]
    found = repetition(np.vstack([rows, rows, rows]), Segments.of_sizes([30, 60]))
    np.testing.assert_allclose(found, [-np.inf, 2 * (30**0.5 - 1.5**0.25)])
