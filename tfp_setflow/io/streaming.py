"""`stream_sets`: a `tf.data.Dataset` of the sets in more files than memory holds, for training a `SetFlow`."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import read_sets
from tfp_setflow.io.sources import list_files, warn_of_skipped

_OPEN_SHARDS = 4


def stream_sets(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    columns: Sequence[str] = (),
    set_column: str | None = None,
    key: str | None = None,
    shuffle: bool = True,
    seed: int = 0,
) -> tf.data.Dataset:
    """A dataset of float64 sets [n, D] for `SetFlow.fit`, from files and folders in any format that `setflow` reads.

    Four files are in memory at a time, and their sets take turns. A set lies within one file. Each pass shuffles the
    files and their sets anew, in the same way on every worker that has the same `seed`.

    Args:
        paths: One or several files or folders.
        columns: The columns to read. By default they are the first file's numbers.
        set_column: The column that names each row's set. Without it, a table is one set.
        key: The array to read from NPZ and HDF5 files, or the sheet of a workbook.
        shuffle: Whether to shuffle.
        seed: Decides the order.
    """
    listed = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files = list(list_files(listed))
    if not files:
        raise ValueError("paths is empty; give at least one file or folder")
    warn_of_skipped(listed)
    options = ReadOptions(tuple(columns), set_column=set_column, key=key)
    # The first file settles the columns, so that the others cannot differ unnoticed.
    options = dataclasses.replace(options, columns=read_sets(files[0], options).columns)

    def read(index: int, order_seed: int) -> Iterator[np.ndarray]:
        sets = read_sets(files[index], options).sets
        order = np.random.default_rng(order_seed).permutation(len(sets)) if shuffle else range(len(sets))
        return (sets[position].rows for position in order)

    @tf.autograph.experimental.do_not_convert
    def open_shard(*arguments: tf.Tensor) -> tf.data.Dataset:
        rows = tf.TensorSpec([None, len(options.columns)], tf.float64)
        return tf.data.Dataset.from_generator(read, args=arguments, output_signature=rows)

    shards = tf.data.Dataset.range(len(files))
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    shards = tf.data.Dataset.zip(shards.shuffle(len(files), seed) if shuffle else shards, seeds)
    return shards.interleave(open_shard, _OPEN_SHARDS if shuffle else 1)
