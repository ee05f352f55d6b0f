"""Tells an earlier export, which may be replaced, from everything else that a folder may hold."""

import re
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2

from tfp_setflow.serving.warm_up import WARM_UP_FILE, read_warm_up

_GRAPH_FILE = "saved_model.pb"
_OWN_FOLDERS = {"assets", "assets.extra", "variables"}
_OWN_FILES = {_GRAPH_FILE, "fingerprint.pb", "variables/variables.index", WARM_UP_FILE}
_WEIGHTS_FILE = re.compile(r"variables/variables\.data-\d{5}-of-\d{5}")
_SIGNATURE_PREFIX = "__inference__serve_"  # TensorFlow's name for each trace of `Signature._serve`


def require_replaceable(folder: Path) -> None:
    """Raises a FileExistsError unless `folder` is absent, empty, or an export of this package and nothing more."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, but an export is a folder: choose another path")
    if not any(folder.iterdir()):
        return
    foreign = next(_foreign_entries(folder, folder), None) or _foreign_contents(folder)
    if foreign:
        raise FileExistsError(
            f"{folder} holds other files than an export of this package, such as {foreign}, which would be lost: "
            "move them, or choose a new folder"
        )


def _foreign_entries(root: Path, folder: Path) -> Iterator[str]:
    """The names, at any depth, that no export has. An export has no links."""
    for entry in sorted(folder.iterdir()):
        name = entry.relative_to(root).as_posix()
        is_own_file = entry.is_file() and (name in _OWN_FILES or _WEIGHTS_FILE.fullmatch(name))
        is_own_folder = entry.is_dir() and name in _OWN_FOLDERS
        if entry.is_symlink() or not (is_own_file or is_own_folder):
            yield name
        elif is_own_folder:
            yield from _foreign_entries(root, entry)


def _foreign_contents(folder: Path) -> str | None:
    """Any program's SavedModel has the same names, and users write warm-up files of their own."""
    if not (folder / _GRAPH_FILE).exists():
        return min(entry.name for entry in folder.iterdir())
    signatures = _own_signatures(folder / _GRAPH_FILE)
    if not signatures:
        return _GRAPH_FILE
    if (folder / WARM_UP_FILE).exists() and not _has_own_warm_up(folder, signatures):
        return WARM_UP_FILE
    return None


def _own_signatures(path: Path) -> list[str]:
    """The names of a graph's signatures, or none if this package did not write it."""
    try:
        (graph,) = saved_model_pb2.SavedModel.FromString(path.read_bytes()).meta_graphs
    except (DecodeError, ValueError):
        return []
    functions = [each.signature.name for each in graph.graph_def.library.function]
    is_traced_here = any(name.startswith(_SIGNATURE_PREFIX) for name in functions)
    if not is_traced_here or not {"sample", "table_sample"} & set(graph.signature_def):
        return []
    return [name for name in graph.signature_def if name != "__saved_model_init_op"]


def _has_own_warm_up(folder: Path, signatures: list[str]) -> bool:
    try:
        requests = read_warm_up(folder)
    except (tf.errors.DataLossError, DecodeError):
        return False
    warmed = [request.model_spec.signature_name for request in requests]
    return sorted(warmed) == sorted(signatures) and all(map(_is_placeholder, requests))


def _is_placeholder(request: predict_pb2.PredictRequest) -> bool:
    """Whether it names no model, and has one set or row."""
    lengths = [axis.size for tensor in request.inputs.values() for axis in tensor.tensor_shape.dim[:1]]
    return not request.model_spec.name and set(lengths) == {1}
