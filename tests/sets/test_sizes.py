"""Large sets in blocks, and mixed sizes in buckets."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfp_setflow as sf
from tfp_setflow import bijectors as sfb
from tfp_setflow.distributions.sorted_scan import SortedScan
from tfp_setflow.models.architecture import Architecture, Base, Layer
from tfp_setflow.networks.dense import Linear
from tfp_setflow.sets import datasets
from tfp_setflow.sets.normalization import Normalization
from tfp_setflow.sets.training_sets import TrainingSets
from tfp_setflow.training.batches import ceiling_of

SIZES = {"entity_size": 2, "global_size": 2}
POOLED = {**SIZES, "entity_hidden": (4,), "set_hidden": ()}
MIXTURE = {**SIZES, "components": 2, "neighbors": 2, "widths": (4, 4, 4)}
ARCHITECTURES = {
    "couplings": Architecture(
        2,
        (
            Layer.of(sfb.RandomEffects, "set", **POOLED),
            Layer.of(sfb.Coupling, "entities", size=2, condition_size=2, hidden=(4,), bins=2),
            Layer.of(sfb.LinearMixing, "entities", size=2),
            Layer.of(sfb.SetCoupling, "set", **SIZES, hidden=(4,), summary=4, bins=0),
            Layer.of(sfb.GlobalUpdate, "set", **POOLED),
        ),
    ),
    "mixture": Architecture(2, (Layer.of(sfb.NeighborMixture, "set", **MIXTURE, stages=(3,), training_stages=(3,)),)),
    "continuous": Architecture(
        2, (Layer.of(sfb.SetFlowMatching, "set", **SIZES, hidden=(4, 4), tolerance=0, steps=1),)
    ),
    "sorted": Architecture(0, (Layer.of(sfb.ActNorm, "entities", size=2),), Base.of(SortedScan, window=2, width=4)),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_blocks_change_no_result(name, make_sets, monkeypatch):
    model, rng = sf.SetFlow(2, ARCHITECTURES[name], dtype="float64"), np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + rng.normal(0, 0.2, weight.shape))
    flow, z = model._padded_flow, tf.constant(rng.normal(size=(2, model.global_size)))
    batch, results, rows, call = datasets.as_batch(flow, make_sets([23, 9])), [], [], Linear.call
    monkeypatch.setattr(Linear, "call", lambda *given: rows.append(given[1].shape[:-1].num_elements()) or call(*given))
    for block in (0, 10):
        rows.clear()
        results.append([flow.log_weight(batch, z, block=block), flow.to_data(batch, z, True, block)])
    for whole, in_blocks in zip(*results, strict=True):
        np.testing.assert_allclose(in_blocks, whole, rtol=1e-9, atol=1e-9)
    assert 2 * 23 not in rows or name == "sorted", "a network saw all rows at once"


def test_the_graphs_score_and_sample_a_set_of_several_blocks(tiny_model, make_sets):
    model, (rows,) = tiny_model(dtype="float64"), make_sets([20_000])
    noise = model.encode([rows])
    np.testing.assert_allclose(model.decode(noise)[0], rows, atol=1e-9)
    np.testing.assert_allclose(model.bijector.forward(noise)["entities"][0], rows, atol=1e-9)  # This is not in blocks.


def test_a_quadratic_layer_refuses_what_it_cannot_hold():
    layer = sfb.NeighborMixture(**MIXTURE, stages=(20_000,))
    with pytest.raises(ValueError, match="quadratic in the 20000 entities before a stage, and holds 16,384"):
        layer.inverse({"global_noise": tf.zeros(2), "entities": tf.random.stateless_normal([20_001, 2], [0, 0])})


@settings(derandomize=True, max_examples=6, deadline=None, database=None)
@given(sizes=st.lists(st.integers(1, 3000), min_size=1, max_size=60), batch_size=st.integers(1, 20))
def test_padding_wastes_under_a_quarter_of_every_batch(sizes, batch_size):
    sets = tf.RaggedTensor.from_row_lengths(np.ones((sum(sizes), 1)), sizes)
    dataset = datasets.from_sets(sets, tf.range(len(sizes)), datasets.Batching(batch_size), seed=0)
    batches = list(dataset)
    assert len(batches) == len(dataset)
    assert sorted(np.concatenate([batch.condition for batch in batches])) == list(range(len(sizes)))
    for batch in batches:  # Under XLA, a batch is padded to its bucket's ceiling.
        assert np.mean(batch.sizes) > 0.75 * ceiling_of(tf.shape(batch.values)[1]).numpy() >= 0.75 * np.max(batch.sizes)


def test_the_commands_batches_waste_little_and_favour_no_row(make_sets):
    rng = np.random.default_rng(0)
    corpus = TrainingSets(make_sets(np.geomspace(2, 300, 400).astype(int), 1), None, Normalization())
    batches = [corpus.choose(np.arange(400), 1024, 1024, rng) for _ in range(3000)]
    sizes = [corpus.sizes[each] for each in batches]
    assert sum(map(sum, sizes)) > 0.75 * sum(len(each) * max(each) for each in sizes)
    small, large = np.bincount(np.concatenate(batches)).reshape(2, -1).mean(1)
    assert small == pytest.approx(large, rel=0.15)


MIXED_SIZES = """
import numpy as np, tfp_setflow as sf
from tfp_setflow.models.architecture import Architecture, Layer
model = sf.SetFlow(1, Architecture(0, (Layer.of(sf.bijectors.ActNorm, "entities", size=1),)))
model.compile("sgd", jit_compile=True)
model.fit([np.arange(size)[:, None] for size in range(33, 129)], batch_size=1, epochs=2, verbose=0)
"""


@pytest.mark.slow
def test_xla_compiles_once_for_each_bucket(tmp_path):
    env = {**os.environ, "XLA_FLAGS": f"--xla_dump_to={tmp_path}"}
    subprocess.run([sys.executable, "-c", MIXED_SIZES], cwd=Path(__file__).parents[2], env=env, check=True)
    assert len(list(tmp_path.glob("*.before_optimizations.txt"))) == 6, "96 sizes over two doublings"
