import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from served import batch_size, filled_batch, warm_up_requests
from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList


@pytest.fixture(scope="session")
def loader(tmp_path_factory):
    """The program around TensorFlow's C++ loader. The workers of one run share it."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("TensorFlow's C++ loader is tested on Linux, with g++")
    own, wheel = tmp_path_factory.getbasetemp(), tf.sysconfig.get_lib()
    if not (program := (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "run_signatures").exists():
        libraries = ["-Wl,--no-as-needed", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
        flags = ["-std=c++17", "-w", "-DNDEBUG", f"-I{wheel}/include", f"-L{wheel}", f"-Wl,-rpath,{wheel}", *libraries]
        subprocess.run(["g++", Path(__file__).with_name("run_signatures.cc"), *flags, "-o", own / "new"], check=True)
        (own / "new").replace(program)
    return program


@pytest.fixture
def serve(loader, tmp_path):
    """Gives the outputs or the error for each pair of a signature and inputs. `env` is added to the loader's own.

    First it replays the warm-up file as a server that batches does, which would refuse the model if a request failed.
    """

    def serve(folder, *requests, env=None):
        warm_up = [(name, filled_batch(inputs, size)) for name, inputs in warm_up_requests(folder) for size in (1, 4)]
        paths = [tmp_path / f"request_{at}" for at in range(len(warm_up) + len(requests))]
        for path, (name, inputs) in zip(paths, [*warm_up, *requests], strict=True):
            attr = {key: AttrValue(tensor=tf.make_tensor_proto(each)) for key, each in inputs.items()}
            path.write_bytes(NameAttrList(name=name, attr=attr).SerializeToString())
        subprocess.run([loader, folder, *paths], env=os.environ | (env or {}), check=True)
        replies = [_reply(path) for path in paths]
        for (name, inputs), reply in zip(warm_up, replies, strict=False):
            assert isinstance(reply, dict), f"{name}: {reply}"
            assert batch_size(reply) == batch_size(inputs)
        return replies[len(warm_up) :]

    return serve


def _reply(path):
    reply = NameAttrList.FromString(path.read_bytes())
    return reply.name or {key: _array(reply.attr[key].tensor) for key in reply.attr}


def _array(proto):
    array = tf.make_ndarray(proto)
    return np.char.decode(array.astype(bytes)) if array.dtype == object else array
