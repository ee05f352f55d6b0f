import numpy as np
import pytest
import tensorflow as tf

import tfp_setflow as sf

GOOD = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (np.ones((2, 4, 3)), "entities have 3 columns, but this model takes 2"),
        ([GOOD, np.ones((4, 3))], "set 1 have 3 columns, but this model takes 2"),
        (tf.ragged.constant([[[1.0, 2.0], [3.0]]]), "must have 2 columns"),
        (GOOD, "put one set in a list"),
        ([], "no sets"),
        (np.ones((0, 4, 2)), "no sets"),
        ([GOOD, np.ones((0, 2))], "set 1 is empty"),
        ([GOOD, []], "set 1 is empty"),
        (np.ones((2, 0, 2)), "set 0 is empty"),
        ([GOOD, [[0, 1], [2, np.nan]]], "set 1 holds NaN or infinity in row 1"),
        (np.full((1, 1, 2), np.inf), "set 0 holds NaN or infinity in row 0"),
        ([[["a", "b"]]], "set 0 must be an array of real numbers"),
        ([GOOD * 1j], "complex"),
        ("clouds.npy", "sets must be an array of real numbers"),
        ({"values": GOOD[None], "sizes": [4]}, "sizes go up to 4, but values has 3 rows"),
        ({"values": GOOD[None], "sizes": [1, 2]}, "2 sizes for 1 sets"),
        ({"entities": GOOD[None]}, "must have 'values' and 'sizes'"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "log_prob", "encode", "evaluate"])
def test_bad_sets_are_named(tiny_model, method, sets, message):
    model = tiny_model()
    model.compile("sgd")
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(sets)


@pytest.mark.parametrize(
    ("options", "condition", "message"),
    [
        ({}, [0, 1], "this model takes none"),
        ({"num_classes": 3}, None, "needs a condition: a class label from 0 to 2"),
        ({"num_classes": 3}, [0, 3], "holds 3"),
        ({"num_classes": 3}, -1, "holds -1"),
        ({"num_classes": 3}, [0, 0.5], "holds 0.5"),
        ({"num_classes": 3}, [0, np.nan], "holds nan"),
        ({"num_classes": 3}, [0, 1, 2], "3 conditions for 2 sets"),
        ({"num_classes": 3}, np.eye(3)[:2], "one for each set"),
        ({"condition_size": 2}, None, "2 features for each set"),
        ({"condition_size": 2}, np.ones((2, 3)), "takes 2 features"),
        ({"condition_size": 2}, [[0, 1], [np.nan, 1]], r"NaN or infinity, first at \[1, 0\]"),
    ],
)
def test_bad_conditions_are_named(tiny_model, options, condition, message):
    model = tiny_model(**options)
    with pytest.raises(ValueError, match=message):
        model.log_prob([GOOD, GOOD], condition)
    with pytest.raises(ValueError, match=message):
        model.sample(2, 3, condition)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: sf.SetFlow(0), "entity_size is 0"),
        (lambda model: sf.SetFlow(2, "best"), "must be one of default, latent, exact"),
        (lambda model: sf.SetFlow(2, num_classes=2, condition_size=2), "not both"),
        (lambda model: model.sample(0, 3), "num_sets is 0"),
        (lambda model: model.sample(2, 0), "set_size"),
        (lambda model: model.sample(2, 2.5), "set_size holds 2.5"),
        (lambda model: model.sample(3, [1, 2]), "lists 2 sizes"),
        (lambda model: model.sample(1, 10**10), "past the limit"),
        (lambda model: model.sample(10**6, 10**6), "past the limit"),
        (lambda model: model.sample(1, 3, seed=0.5), "seed is 0.5"),
        (lambda model: model.base(-1), "set_size"),
        (lambda model: model.log_prob([GOOD], importance_samples=0), "importance_samples is 0"),
        (lambda model: model.decode({"global_noise": np.ones((1, 5)), "entities": [GOOD]}), r"must be \[1, 2\]"),
        (lambda model: model.compile(loss="mse"), "without loss"),
        (lambda model: model.fit([GOOD], validation_split=0.5), "leaves none"),
        (lambda model: model.fit(tf.data.Dataset.from_tensors(GOOD).take(0)), "dataset is empty"),
    ],
)
def test_bad_arguments_are_named(tiny_model, call, message):
    model = tiny_model()
    model.compile("sgd")
    with pytest.raises(ValueError, match=message):
        call(model)


def test_nan_in_a_dataset_is_named(tiny_model):
    model = tiny_model()
    model.compile("sgd")
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds NaN or infinity"):
        model.fit(tf.data.Dataset.from_tensor_slices([GOOD, GOOD * np.nan]), verbose=0)
