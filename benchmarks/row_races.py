"""Conditional flows of rows beside zuko's, and couplings beside TFP's RealNVP."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import torch
import zuko

from benchmarks.set_races import torch_step
from benchmarks.timing import Task, compiled, race, training_step
from tfp_setflow import bijectors as sfb
from tfp_setflow.bijectors.base import RowBijector, normal_log_prob

_ROWS, _SIZE, _FEATURES, _LAYERS, _HIDDEN = 1024, 4, 8, 3, (64, 64)
_X, _Y = (np.random.default_rng(size).standard_normal((_ROWS, size), np.float32) for size in (_FEATURES, _SIZE))

Rival = dict[str, dict[str, Task]]  # for each job, the tasks by name


def _in_tensorflow(name: str, log_prob: Any, forward: Any, variables: Sequence[tf.Variable]) -> Rival:
    x, y, forms = tf.constant(_X), tf.constant(_Y), {name: False, f"{name}, XLA": True}
    print(f"  {name}: {sum(np.prod(each.shape) for each in variables):,} parameters")

    def loss(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_mean(log_prob(x, y))

    def sample(x: tf.Tensor) -> tf.Tensor:
        return forward(x, tf.random.normal([_ROWS, _SIZE]))

    return {
        "training step": {form: training_step(loss, variables, xla, x, y) for form, xla in forms.items()},
        "log_prob": {form: compiled(log_prob, xla, x, y) for form, xla in forms.items()},
        "sampling": {form: compiled(sample, xla, x) for form, xla in forms.items()},
    }


def _ours(layers: Sequence[RowBijector]) -> Rival:
    def log_prob(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        total = 0
        for layer in layers:
            y, log_det = layer.inverse_and_log_det(y, x)
            total += log_det
        return total + normal_log_prob(y)

    def forward(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        for layer in reversed(layers):
            y = layer.forward(y, condition=x)
        return y

    return _in_tensorflow("ours", log_prob, forward, [each for layer in layers for each in layer.trainable_variables])


def _zuko(kind: Callable[..., Any], **options: Any) -> Rival:
    flow = kind(_SIZE, _FEATURES, transforms=_LAYERS, hidden_features=_HIDDEN, **options)
    x, y = torch.tensor(_X), torch.tensor(_Y)
    print(f"  zuko: {sum(each.numel() for each in flow.parameters()):,} parameters")
    return {
        "training step": {"zuko": torch_step(lambda: -flow(x).log_prob(y).mean(), flow)},
        "log_prob": {"zuko": torch.no_grad()(lambda: flow(x).log_prob(y))},
        "sampling": {"zuko": torch.no_grad()(lambda: flow(x).sample())},
    }


def _real_nvp() -> Rival:
    half = _SIZE // 2
    layers = [[keras.layers.Dense(width, "relu") for width in _HIDDEN] for _ in range(_LAYERS)]
    networks = [
        keras.Sequential([keras.Input([half + _FEATURES]), *each, keras.layers.Dense(_SIZE)]) for each in layers
    ]

    def distribution(x: tf.Tensor) -> tfp.distributions.Distribution:
        def coupling(network: keras.Model, masked: int) -> tfp.bijectors.Bijector:
            return tfp.bijectors.RealNVP(
                masked, None, lambda kept, _: tf.split(network(tf.concat([kept, x], -1)), 2, -1)
            )

        chain = tfp.bijectors.Chain([coupling(each, half * (-1) ** index) for index, each in enumerate(networks)])
        return tfp.distributions.TransformedDistribution(
            tfp.distributions.MultivariateNormalDiag(tf.zeros(_SIZE)), chain
        )

    variables = [each.value for network in networks for each in network.trainable_variables]
    return _in_tensorflow(
        "TFP", lambda x, y: distribution(x).log_prob(y), lambda x, y: distribution(x).bijector.forward(y), variables
    )


def _compare(title: str, layer: Callable[[int], RowBijector], rival: Callable[[], Rival]) -> None:
    print(f"\n{title}: {_LAYERS} layers, {_ROWS} rows of {_SIZE} targets given {_FEATURES} features")
    ours, theirs = _ours([layer(index) for index in range(_LAYERS)]), rival()
    for job in ours:
        race(job, ours[job] | theirs[job])


def spline() -> None:
    _compare(
        "Splines", lambda _: sfb.Autoregressive(_SIZE, _FEATURES, _HIDDEN, 8), lambda: _zuko(zuko.flows.NSF, bins=8)
    )


def autoregressive() -> None:
    _compare("Autoregressive", lambda _: sfb.Autoregressive(_SIZE, _FEATURES, _HIDDEN), lambda: _zuko(zuko.flows.MAF))


def monotone() -> None:
    # On both sides the conditioner gives 26 numbers a coordinate, to an integrand of 8 units that is read 32 times.
    options = {"signal": 25, "network": {"hidden_features": (8,)}}
    _compare("Monotone", lambda _: sfb.Monotone(_SIZE, _FEATURES, _HIDDEN), lambda: _zuko(zuko.flows.UNAF, **options))


def real_nvp() -> None:
    _compare("Couplings", lambda index: sfb.Coupling(_SIZE, _FEATURES, _HIDDEN, offset=index * _SIZE // 2), _real_nvp)
