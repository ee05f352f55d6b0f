"""A user's own Keras model that ends in a flow is served whole, with a regressor's signatures."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from served import batch_size, warm_up_requests

import tfp_setflow as sf
from tfp_setflow.regression.head_signatures import head_signatures
from tfp_setflow.serving.replacing import require_replaceable

layers = keras.layers


def small_head(target_size=1):
    return sf.FlowHead(target_size, "affine", width=4)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = small_head(2)

    def call(self, features):
        return self.head(tf.cast(features, tf.float32))


def test_images_of_any_size_and_words_are_served_as_python_answers(tmp_path):
    keras.utils.set_random_seed(0)
    inputs = {"photo": keras.Input([None, None, 1], name="photo"), "town": keras.Input([], dtype="string", name="town")}
    seen = layers.GlobalMaxPool2D()(layers.BatchNormalization()(layers.Conv2D(2, 3)(inputs["photo"])))
    town = layers.StringLookup(vocabulary=["Ash", "Elm"], output_mode="one_hot")(inputs["town"])
    hidden = layers.Dropout(0.5)(layers.Concatenate()([seen, layers.Dense(2)(town)]))
    head = small_head()
    model = keras.Model(inputs, [layers.Dense(1)(hidden), head(hidden)])
    request = {"photo": tf.random.normal([3, 5, 7, 1]), "town": tf.constant(["Elm", "Ash", "Oak"])}
    prices = tf.constant([2e5, 3e5, 5e5], tf.float64)
    head.loss(prices, model(request, training=True)[1])
    expected = head.distribution(model(request)[1])

    sf.export(model, tmp_path / "1")
    served = tf.saved_model.load(tmp_path / "1").signatures
    np.testing.assert_allclose(served["serving_default"](**request)["mean"], expected.mean(), 1e-6)
    np.testing.assert_allclose(
        served["log_prob"](**request, targets=prices)["log_prob"], expected.log_prob(prices), 1e-6
    )
    quantiles = served["quantiles"](**request, levels=tf.constant([0.9], tf.float64))["quantiles"]
    np.testing.assert_allclose(quantiles[:, 0], expected.quantile(0.9), 1e-6)
    draws = served["sample"](**request, count=tf.constant(4000), seed=tf.constant(0, tf.int64))["values"]
    np.testing.assert_allclose(np.std(draws, 1), expected.stddev(), 0.05)
    for name, example in warm_up_requests(tmp_path / "1"):
        assert batch_size(served[name](**{key: tf.constant(value) for key, value in example.items()})) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="as many rows as photo has"):
        served["predict"](photo=request["photo"], town=request["town"][:2])
    require_replaceable(tmp_path / "1")


def declared(model, input_signature=None):
    signatures, _ = head_signatures(model, input_signature)
    return {name: (each.dtype, each.shape) for name, each in signatures["predict"].inputs.items()}


def test_inputs_keep_the_names_that_a_user_gave_and_no_others():
    assert declared(keras.Sequential([keras.Input([3]), small_head()])) == {"inputs": (tf.float32, ("rows", 3))}
    assert list(declared(keras.Sequential([keras.Input([3], name="sizes"), small_head()]))) == ["sizes"]
    pair = [keras.Input([1]), keras.Input([2], name="place")]
    assert list(declared(keras.Model(pair, small_head()(layers.Concatenate()(pair))))) == ["inputs_0", "place"]


def test_a_subclassed_model_is_served_on_the_shapes_that_it_saw_or_on_those_given():
    model = Subclassed()
    model(np.ones((5, 3)))
    assert declared(model) == {"inputs": (tf.float32, ("rows", 3))}
    assert declared(model, [tf.TensorSpec([None, 3], tf.int64, "counts")]) == {"counts": (tf.int64, ("rows", 3))}
    with pytest.raises(ValueError, match=r"other inputs than float32 \['rows', 4\], pass input_signature"):
        declared(model, tf.TensorSpec([None, 4]))


def test_a_model_may_end_in_a_regression_flow(random_flow):
    flow = random_flow(flow="affine")
    signatures, _ = head_signatures(keras.Sequential([keras.Input([2]), layers.Rescaling(2), flow]))
    reply = signatures["predict"].answer(inputs=tf.ones([1, 2]))
    np.testing.assert_allclose(reply["std"], flow.distribution([[2, 2]]).stddev())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: [keras.Input([2]), layers.Dense(1)], r"has no FlowHead.*sf\.FlowHead\(target_size\).*model\.export"),
        (lambda: [small_head()], "no weights yet"),
        (lambda: [keras.Input([2]), small_head(), layers.Dense(1)], "0 of its outputs come straight from a FlowHead"),
        (lambda: [keras.Input([5, 2]), small_head()], "one distribution a row"),
        (lambda: [keras.Input([2], name="seed"), small_head()], "'seed' needs another name"),
    ],
)
def test_a_model_that_cannot_be_served_is_told_what_would_work(build, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sf.export(keras.Sequential(build()), tmp_path / "1")
    assert list(tmp_path.iterdir()) == []


def test_a_lone_head_is_not_exported(tmp_path):
    with pytest.raises(TypeError, match="a whole Keras model that ends in a FlowHead"):
        sf.export(small_head(), tmp_path)
