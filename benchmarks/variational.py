"""Variational inference with `sf.flow` beside TFP's inverse autoregressive flow, for equal CPU time.

    python -m benchmarks.variational

Every surrogate minimises `tfp.vi.monte_carlo_variational_loss` under XLA, by Adam with clipped gradients and a rate
that falls to 0 as its time runs out. Compiling is timed apart. Each side's design and rate are chosen on one seed,
and its best is then run on new seeds. The targets are normalised, so the loss on new draws is the KL divergence.
"""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from absl import app, flags

import tfp_setflow as sf

tfb = tfp.bijectors
tfd = tfp.distributions

Design: TypeAlias = Callable[[int], tfp.distributions.Distribution]  # builds a surrogate of that size

SECONDS = flags.DEFINE_float("seconds", 1.0, "The CPU time of one fit.", 0.1)
SEEDS = flags.DEFINE_integer("seeds", 5, "Fits of each side's best; the median counts.", 1)

_RATES = (0.003, 0.01, 0.03)
# Its layers, their hidden widths and their activation
_RIVAL_DESIGNS = ((1, (32, 32), "elu"), (1, (32,), "relu"), (2, (32, 32), "elu"))
_DRAWS_A_STEP = 64
_STEPS_A_CALL = 25
_JUDGING_DRAWS = 100_000


class Target(NamedTuple):
    size: int
    log_prob: Callable[[tf.Tensor], tf.Tensor]


def _funnel(values: tf.Tensor) -> tf.Tensor:
    """Neal's: the first coordinate, of deviation 3, is the logarithm of the others' variance."""
    log_variance = values[..., :1]
    others = tfd.Normal(0.0, tf.exp(log_variance / 2)).log_prob(values[..., 1:])
    return tfd.Normal(0.0, 3.0).log_prob(log_variance[..., 0]) + tf.reduce_sum(others, -1)


def _banana(values: tf.Tensor) -> tf.Tensor:
    """The first coordinate has a deviation of 10, and the second lies within about 1 of a parabola."""
    along, across = tf.unstack(values, axis=-1)
    return tfd.Normal(0.0, 10.0).log_prob(along) + tfd.Normal(0.03 * (along**2 - 100), 1.0).log_prob(across)


TARGETS = {"funnel": Target(10, _funnel), "banana": Target(2, _banana)}


def inverse_autoregressive(
    size: int, layers: int, hidden: Sequence[int], activation: str
) -> tfp.distributions.Distribution:
    """TFP's, with its coordinates reversed between layers and a learned scale and shift at the end."""
    steps = []
    for _ in range(layers):
        network = tfb.AutoregressiveNetwork(2, [size], hidden_units=list(hidden), activation=activation)
        network.build([None, size])
        last_kernel = network.trainable_variables[-2]
        last_kernel.assign(0.01 * last_kernel)  # As ours does, it starts near the identity.
        steps += [tfb.Invert(tfb.MaskedAutoregressiveFlow(network)), tfb.Permute(list(reversed(range(size))))]
    steps = steps[:-1] if layers % 2 else steps
    affine = [tfb.Scale(log_scale=tf.Variable(tf.zeros(size))), tfb.Shift(tf.Variable(tf.zeros(size)))]
    return tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), size), tfb.Chain([*steps, *affine][::-1]))


SIDES: dict[str, dict[str, Design]] = {
    "sf.flow": {
        "autoregressive, 1 layer": functools.partial(sf.flow, family="autoregressive", layers=1),
        "autoregressive, 2 layers": functools.partial(sf.flow, family="autoregressive"),
    },
    "sf.flow at its defaults": {"spline, 2 layers": sf.flow},
    "TFP's IAF": {
        f"{layers} of {hidden}, {activation}": functools.partial(
            inverse_autoregressive, layers=layers, hidden=hidden, activation=activation
        )
        for layers, hidden, activation in _RIVAL_DESIGNS
    },
}


class Trainer:
    """One compiled program, which fits a design from any seed and at any rate."""

    def __init__(self, design: Design, target: Target) -> None:
        self._build = functools.partial(design, target.size)
        self._target = target
        self._surrogate = self._build()
        self._variables = self._surrogate.trainable_variables
        self._optimizer = keras.optimizers.Adam(0.0, beta_2=0.99, global_clipnorm=10.0)
        self._optimizer.build(self._variables)
        self._advance = tf.function(self._steps, jit_compile=True, autograph=False)
        self._judge = tf.function(functools.partial(self._loss, _JUDGING_DRAWS), autograph=False)
        start = time.process_time()
        self._advance(tf.constant(0))
        self.compiling_seconds = time.process_time() - start

    def fit(self, rate: float, seed: int) -> tuple[float, int]:
        """The KL divergence that it reaches, and the steps that it took."""
        self._restart(seed)
        start = time.process_time()
        spent = 0.0
        while spent < 1:
            self._optimizer.learning_rate.assign(rate * (1 + math.cos(math.pi * spent)) / 2)
            self._advance(tf.constant(seed))
            spent = (time.process_time() - start) / SECONDS.value
        divergence = float(self._judge(tf.constant([seed, -1])))
        return divergence if math.isfinite(divergence) else math.inf, int(self._optimizer.iterations.numpy())

    def _restart(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        tf_keras.utils.set_random_seed(seed)
        for variable, fresh in zip(self._variables, self._build().trainable_variables, strict=True):
            variable.assign(fresh)
        for variable in self._optimizer.variables:
            variable.assign(tf.zeros_like(variable.value))

    def _loss(self, draws: int, seed: tf.Tensor) -> tf.Tensor:
        return tfp.vi.monte_carlo_variational_loss(self._target.log_prob, self._surrogate, sample_size=draws, seed=seed)

    def _steps(self, seed: tf.Tensor) -> None:
        def step(index: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                loss = self._loss(_DRAWS_A_STEP, tf.stack([seed, tf.cast(self._optimizer.iterations.value, tf.int32)]))
            self._optimizer.apply(tape.gradient(loss, self._variables), self._variables)
            return [index + 1]

        tf.while_loop(lambda index: index < _STEPS_A_CALL, step, [0])


def _race_side(side: str, designs: Mapping[str, Design], target: Target) -> None:
    trainers = {name: Trainer(design, target) for name, design in designs.items()}
    tried = {(name, rate): trainers[name].fit(rate, seed=0)[0] for name, rate in itertools.product(trainers, _RATES)}
    for name in trainers:
        print(f"    tried {name:28}", *(f"{tried[name, rate]:8.4f}" for rate in _RATES))
    name, rate = min(tried, key=tried.__getitem__)
    divergences, steps = zip(*(trainers[name].fit(rate, seed) for seed in range(1, SEEDS.value + 1)), strict=True)
    print(
        f"  {side}: KL {statistics.median(divergences):.4f} ({min(divergences):.4f} to {max(divergences):.4f}) "
        f"in {statistics.median(steps):.0f} steps, with {name} at a rate of {rate}; "
        f"compiling took {trainers[name].compiling_seconds:.1f} s",
        flush=True,
    )


def main(_: Sequence[str]) -> None:
    for title, target in TARGETS.items():
        print(f"{title}, {target.size} coordinates, {SECONDS.value:g} s a fit; tried at rates of {_RATES}")
        for side, designs in SIDES.items():
            _race_side(side, designs, target)


if __name__ == "__main__":
    app.run(main)
