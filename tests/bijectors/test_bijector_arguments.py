"""Wrong arguments get an error that names what would work."""

import numpy as np
import pytest
import tensorflow_probability as tfp
from bijector_cases import GLOBAL_SIZE, coupling, global_update, neighbor_mixture

from tfp_setflow import bijectors as sfb

tfb = tfp.bijectors
tfd = tfp.distributions
MISTAKES = {
    "rows of 3 columns, but got shape": lambda: coupling(3).forward(np.zeros((4, 2))),
    "condition of size 2": lambda: coupling(2, 2).forward([0.0, 1.0]),
    "condition of size 0": lambda: coupling(2).given([1.0]).forward([0.0, 1.0]),
    "already has its condition": lambda: coupling(2, 1).given([1.0]).forward_and_log_det([0.0, 1.0], [2.0]),
    "at least global_size": lambda: sfb.OnEntities(coupling(2, 1), GLOBAL_SIZE),
    "one or more bijectors": lambda: sfb.Stack([]),
    "agree on condition_size": lambda: sfb.Stack([global_update(2, 1), global_update(2, 2)]),
    "agree on their size": lambda: sfb.Stack([coupling(2), coupling(3)]),
    "wrap the one of rows in OnEntities": lambda: sfb.Stack([global_update(2), coupling(2)]),
    "all map rows or all map sets": lambda: sfb.Stack([coupling(2), global_update(2)]),
    "by tfb.Chain": lambda: sfb.Stack([coupling(2), tfb.Exp()]),
    "bind a condition to the whole Stack": lambda: sfb.Stack([coupling(2, 1).given([1.0])]),
    "needs a list": lambda: sfb.Stack(coupling(2)),
    "with tfb.JointMap": lambda: sfb.OnEntities(tfb.Exp(), 2),
    "OnGlobalNoise takes one of this package's bijectors of rows": lambda: sfb.OnGlobalNoise(global_update(2)),
    "maps a dict of 'global_noise'": lambda: global_update(2).inverse_and_log_det(np.zeros((4, 2))),
    "a dict of 'global_noise' .* but got ndarray": lambda: global_update(2).inverse(np.zeros((4, 2))),
    "apply it to a set with OnEntities": lambda: coupling(2).forward({"entities": np.zeros((4, 2))}),
    "use a base of vectors": lambda: tfd.TransformedDistribution(tfd.Normal(0.0, 1.0), coupling(2)).sample(2),
    "size is 0, but must be a whole number from 1": lambda: coupling(0),
    "condition_size is None": lambda: coupling(2, None),
    "must list the widths": lambda: sfb.Autoregressive(2, hidden=64),
    "must be float32 or float64": lambda: sfb.ActNorm(2, dtype="int32"),
    "construct a new Coupling": lambda: coupling(2).copy(bins=4),
    "condition must be an array of real numbers": lambda: coupling(2, 1).given(["a"]),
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


def test_several_columns_have_no_quantiles():
    flow = tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), 2), coupling(2))
    with pytest.raises(NotImplementedError, match="only a bijector of one column"):
        flow.quantile(0.5)
