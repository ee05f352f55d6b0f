"""The flag of the commands that score point clouds."""

from absl import flags

from tfp_setflow.data.protocol import TEST_SET_SIZES

PROTOCOL = flags.DEFINE_enum(
    "protocol", "default", list(TEST_SET_SIZES), "How shapes are tested: on 1000 noisy points, or as FlowScan does."
)
