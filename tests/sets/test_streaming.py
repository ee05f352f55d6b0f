import numpy as np
import pytest

import tfp_setflow as sf


def test_predictions_multiply_to_the_density_of_the_set(make_sets):
    model, rng = sf.SetFlow(2, "bruno", num_classes=2, dtype="float64"), np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(weight.numpy() + rng.normal(0, 0.05, weight.shape))
    (entities,) = make_sets([6])
    stream, predictions = sf.BrunoStream(model, condition=1), []
    for entity in entities:
        predictions.append(stream.log_prob(entity))
        stream.update(entity)
    expected = model.log_prob({"values": [entities] * 6, "sizes": range(1, 7)}, 1)
    np.testing.assert_allclose(np.cumsum(predictions), expected, rtol=1e-9)

    at_once = sf.BrunoStream(model, condition=1)
    at_once.update(entities[::-1])
    np.testing.assert_allclose(at_once.log_prob(entities), stream.log_prob(entities), rtol=1e-9)
    with pytest.raises(ValueError, match="3 columns, but this model takes 2"):
        stream.update([1, 2, 3])


def test_other_models_are_refused(tiny_model):
    with pytest.raises(ValueError, match="preset 'bruno'"):
        sf.BrunoStream(tiny_model())
