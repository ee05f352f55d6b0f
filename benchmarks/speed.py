"""Times training, log_prob and sampling beside PyTorch, zuko and TFP, with the rivals taking turns in one process.

    python -m benchmarks.speed

It needs the extra [benchmarks] and, for torch.compile, a C++ compiler. All is in float32, on every core.
"""

import ctypes
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf
from absl import app, flags

from benchmarks import ode_race, row_races, set_races, timing
from tfp_setflow.cli.process import pool_memory

_RACES = {
    race.__name__: race
    for race in (
        set_races.paper,
        row_races.spline,
        row_races.autoregressive,
        row_races.monotone,
        row_races.real_nvp,
        ode_race.ode,
    )
}
_MALLOC_OPTIONS = {-1: 2**31 - 1, -2: 2**26, -3: 2**25}  # glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD

ONLY = flags.DEFINE_multi_enum("only", list(_RACES), list(_RACES), "The races to run. May be repeated.")
POOL = flags.DEFINE_bool("pool_memory", True, "Let both libraries reuse memory, as our commands do. Needs glibc.")
flags.adopt_module_key_flags(timing)


def main(_: list[str]) -> None:
    tf.get_logger().setLevel("ERROR")
    if POOL.value:
        pool_memory()
        for option, value in _MALLOC_OPTIONS.items():  # The same favour for PyTorch.
            ctypes.CDLL(None).mallopt(option, value)
    for name in ONLY.value:
        _RACES[name]()


if __name__ == "__main__":
    app.run(main)
