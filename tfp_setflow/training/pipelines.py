"""Options of `tf.data` that turn off what it would do in the background."""

import tensorflow as tf


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """For a pipeline with nothing to tune. The tuner's thread can keep each iterator from ending for seconds."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def unbuffered(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """TensorFlow warns of starvation when a batch waits in a buffer, as the second does while the step is traced."""
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)
