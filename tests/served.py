"""Requests to an export, and what TF Serving does to them when it batches."""

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfp_setflow.serving.warm_up import read_warm_up


def padded(parts, blank, spare=2):
    """With more padding than the largest set needs, as in a batch that the server has joined."""
    length = max(map(len, parts)) + spare
    return np.array([np.concatenate([each, np.full((length - len(each), each.shape[1]), blank)]) for each in parts])


def request_for(model, table):
    sets, schema = [own for _, own in table.groupby(model.set_column, sort=False)], model.schema_
    request = {"sizes": np.int32(list(map(len, sets)))}
    for prefix, columns in (("", schema.columns), ("set_", schema.set_columns)):
        numbers, texts = ([each.name for each in columns if (each.kind == "number") == own] for own in (True, False))
        cells = {
            "numbers": padded([own.reindex(columns=numbers).to_numpy(float) for own in sets], np.inf),
            "categories": padded(
                [own.reindex(columns=texts).astype(object).fillna("").to_numpy(str) for own in sets], "?"
            ),
        }
        request |= {prefix + name: own[:, 0] if prefix else own for name, own in cells.items() if own.size}
    return request


def flow_request(sets, **more):
    return {"values": padded(sets, 0.0), "sizes": np.int32(list(map(len, sets))), **more}


def warm_up_requests(folder):
    """Pairs of a signature's name and its inputs."""
    return [
        (request.model_spec.signature_name, {name: tf.make_ndarray(each) for name, each in request.inputs.items()})
        for request in read_warm_up(folder)
    ]


def batch_size(tensors):
    """The server's rule for inputs (`ComputeTensorBatchSize`). `SplitOutputTensors` holds outputs to the same size."""
    assert all(np.ndim(each) for each in tensors.values()), "a server that batches refuses a scalar"
    sizes = {len(each) for each in tensors.values()}
    assert len(sizes) == 1, "a server that batches needs first axes of one length"
    return sizes.pop()


def filled_batch(inputs, size):
    """With `allowed_batch_sizes`, the server fills a batch with copies of a request's first instance."""
    missing = size - batch_size(inputs)
    return {name: np.concatenate([each, each[:1].repeat(missing, 0)]) for name, each in inputs.items()}


def inlined_size(folder, signature):
    """The number of operations that a server optimises before it first answers that signature."""
    stored = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    functions = {each.signature.name: each for each in stored.graph_def.library.function}

    def size(node):
        called = [functions[each.func.name] for each in node.attr.values() if each.func.name]
        return 1 + sum(size(inner) for function in called for inner in function.node_def)

    output = next(iter(stored.signature_def[signature].outputs.values()))
    return size(next(node for node in stored.graph_def.node if node.name == output.name.split(":")[0]))
