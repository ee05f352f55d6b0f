"""Wrong arguments get an error that names what would work."""

import numpy as np
import pytest
from bijector_cases import GLOBAL_SIZE, coupling, global_update, neighbor_mixture

from tfp_setflow import bijectors as sfb

MISTAKES = {
    "rows of 3 columns, but got shape": lambda: coupling(3).forward(np.zeros((4, 2))),
    "condition of size 2": lambda: coupling(2, 2).forward([0.0, 1.0]),
    "condition of size 0": lambda: coupling(2).given([1.0]).forward([0.0, 1.0]),
    "already has its condition": lambda: coupling(2, 1).given([1.0]).forward_and_log_det([0.0, 1.0], [2.0]),
    "at least global_size": lambda: sfb.OnEntities(coupling(2, 1), GLOBAL_SIZE),
    "one or more bijectors": lambda: sfb.Stack([]),
    "agree on condition_size": lambda: sfb.Stack([global_update(2, 1), global_update(2, 2)]),
    "needs 2 or more": lambda: neighbor_mixture(1),
    "must increase": lambda: neighbor_mixture(2, stages=(7, 4)),
    "start above neighbors": lambda: neighbor_mixture(2, training_stages=(2,)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize(
    "build", [global_update, neighbor_mixture, sfb.MeanDeviation, lambda size: sfb.OnEntities(sfb.ActNorm(size), 2)]
)
@pytest.mark.parametrize("columns", [1, 6])
def test_entities_of_another_width(build, columns):
    with pytest.raises(ValueError, match=r"entities of 3 columns, but got shape"):
        sfb.Stack([build(3)]).inverse({"global_noise": np.zeros(GLOBAL_SIZE), "entities": np.zeros((6, columns))})


@pytest.mark.parametrize(
    "build",
    [
        global_update,
        neighbor_mixture,
        lambda _: sfb.OnGlobalNoise(sfb.ActNorm(2)),
        lambda _: sfb.OnEntities(coupling(2, 2), 2),
    ],
)
@pytest.mark.parametrize("columns", [1, 4])
def test_global_noise_of_another_width(build, columns):
    with pytest.raises(ValueError, match=r"global_noise of 2 columns, but got shape"):
        sfb.Stack([build(2)]).inverse({"global_noise": np.zeros(columns), "entities": np.zeros((6, 2))})


def test_members_of_a_stack_agree_on_widths():
    with pytest.raises(ValueError, match=r"agree on the columns of entities, but got \[2, 3\]"):
        sfb.Stack([sfb.MeanDeviation(2), sfb.MeanDeviation(3)])
