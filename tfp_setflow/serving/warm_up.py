"""The requests that TF Serving replays before it accepts any, so that a client's first one is not slow."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
_VALUES = {"sizes": 1, "count": 1, "levels": 0.5, "categories": ""}  # Any other input may be 0.


def write_warm_up(folder: Path, signatures: dict[str, Any]) -> None:
    """One request for each signature, of one row or of one set with one entity."""
    (folder / WARM_UP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(folder / WARM_UP_FILE)) as writer:
        for name, signature in signatures.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = name
            for spec in tf.nest.flatten(signature.structured_input_signature):
                if isinstance(spec, tf.TensorSpec):
                    shape = [1 if size is None else size for size in spec.shape]
                    value = np.full(shape, _VALUES.get(spec.name, 0), spec.dtype.as_numpy_dtype)
                    request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(value, spec.dtype))
            writer.write(log.SerializeToString())
