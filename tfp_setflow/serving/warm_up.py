"""The requests that TF Serving replays before it accepts any, so that a client's first one is not slow."""

from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from tfp_setflow.serving.requests import Signature, example_request

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"


def write_warm_up(folder: Path, signatures: dict[str, Signature]) -> None:
    """One request for each signature, of one row or of one small set.

    A server does not load a model whose warm-up fails. One that batches needs a first axis of the same length on every
    input and output, and may repeat the request to fill a batch. So that length is 1 here, also for a `seed`.
    """
    (folder / WARM_UP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(folder / WARM_UP_FILE)) as writer:
        for name, signature in signatures.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = name
            for key, example in example_request(signature.inputs).items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(example.numpy(), example.dtype))
            writer.write(log.SerializeToString())


def read_warm_up(folder: Path) -> list[predict_pb2.PredictRequest]:
    records = tf.data.TFRecordDataset(str(folder / WARM_UP_FILE)).as_numpy_iterator()
    return [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
