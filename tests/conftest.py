import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest
import tensorflow as tf

# Devices can be split only before TensorFlow's first operation.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture
def two_devices():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def modelnet_dir():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / "modelnet40"
    if not folder.is_dir():
        pytest.skip("the prepared ModelNet40 clouds are not beside the project")
    return folder
