"""Keyed digests, by which a model recognises a text that it does not hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_BUCKETS = 2**63 - 1


def digests_in_graph(texts: Any, salt: int, is_exact: bool) -> Any:
    """A string tensor of SipHash digests. Those of exact texts and those of folded ones have different keys."""
    import tensorflow as tf  # Only a fitted model has digests, so reading a table does not wait for this.

    numbers = tf.strings.to_hash_bucket_strong(texts, _BUCKETS, key=[salt, int(is_exact)])
    return tf.strings.join(["#", tf.strings.as_string(numbers)])


def digests(texts: Sequence[str] | np.ndarray, salt: int, is_exact: bool) -> list[str]:
    if not len(texts):
        return []
    encoded = np.array([text.encode(errors="replace") for text in texts], object)
    return [digest.decode() for digest in digests_in_graph(encoded, salt, is_exact).numpy()]
