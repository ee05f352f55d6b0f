"""Shows how the likelihood bound of finished runs rises with the number of importance samples.

python -m experiments.bound --runs=OUT1,OUT2 --data_dir=DATA
"""

import numpy as np
from absl import flags
from scipy.special import logsumexp

from experiments.support import protocol_flag, run_folders, shape_flags
from experiments.support.command import run_command
from tfp_setflow.data import protocol

MAX_SHAPES = flags.DEFINE_integer("max_shapes", 8, "Validation shapes to score.", 1)
DOUBLINGS = flags.DEFINE_integer("doublings", 6, "Go up to 2 to this power of importance samples.", 0, 12)
flags.adopt_module_key_flags(protocol_flag)
flags.adopt_module_key_flags(run_folders)
flags.adopt_module_key_flags(shape_flags)


def run() -> None:
    runs = run_folders.read_runs()
    splits, data = shape_flags.read_shapes(tuple(runs[0].data["classes"]))
    run_folders.require_data(runs[0], data)

    import tfp_setflow as sf
    from experiments.support.clouds import nats_per_point

    counts = 2 ** np.arange(DOUBLINGS.value + 1)
    under = protocol_flag.PROTOCOL.value
    size = protocol.TEST_SET_SIZES[under]
    print("Validation nats a point, by number of importance samples.\n" + "".join(f"{each:8}" for each in counts))
    for each in runs:
        model = sf.load(each.folder / "model.keras")
        draws = [nats_per_point(model, splits.validation, MAX_SHAPES.value, under, seed) for seed in range(counts[-1])]
        # Every column uses all the draws, in groups of its count, so the columns differ by more than their noise.
        groups = (size * np.reshape(draws, (-1, count, len(draws[0]))) for count in counts)
        bounds = (logsumexp(group, 1, 1 / group.shape[1]).mean() / size for group in groups)
        print("".join(f"{bound:8.4f}" for bound in bounds), f" {each.folder} ({model.likelihood})", flush=True)


if __name__ == "__main__":
    run_command(run)
