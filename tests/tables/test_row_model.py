"""The model of a table's rows, against enumeration, closed forms and its own samples."""

import itertools

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf

from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.scales import Scales
from tfp_setflow.columns.schema import Bound, Column, Scale
from tfp_setflow.tables.batches import BatchSampler
from tfp_setflow.tables.classical import Classical, FixedEffects, NoiseMixture, RandomEffects, fit_classical
from tfp_setflow.tables.layout import Condition
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tables.table_model import draw_cells, laws_of_cells, score_cells
from tfp_setflow.training.graph_steps import GraphSteps
from tfp_setflow.training.loop import Job, train
from tfp_setflow.training.schedule import Replay

NAN = np.nan
LINEAR = Scale(0, 1e6, 0, 1e-6)
COUNT = Column(
    "count", has_gaps=True, grid=Grid(1, 0, 2), low=Bound(0), high=Bound(2), scale=Scale(0, 1, 0.8, 0.6), atoms=(1,)
)
COLOUR = Column("colour", "category", categories=tuple("abcdefg"))
# Every cell there is. 3 and 7 stand for whatever else a later table may hold.
ROWS = np.array(list(itertools.product([0, 1, 2, NAN, 3], [*range(8), NAN])))


def nothing(records):
    return Condition.without_rules(np.zeros((len(records.sizes), 1)))


def log_prob(model, sets, in_sequence=True, is_seen=None, seed=0):
    records = Records.of(np.concatenate(sets), np.array(list(map(len, sets))))
    return score_cells(model, records, nothing(records), in_sequence, is_seen, seed).astype(float)


def shaken(model, rows, order_column):
    """Far from the classical model."""
    rng = np.random.default_rng(0)
    records = Records.of(rows[:, model.table_indices], np.full(len(rows) // 3, 3))
    model.start_from(
        fit_classical(
            model.scales, records, nothing(records).features.numpy(), model.order_with(order_column), 2, True
        ),
        order_column,
    )
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.15, weight.shape))
    return model


@pytest.fixture(scope="module")
def discrete():
    model = RowModel([COLOUR, COUNT], [0], RowSizes(8, 1, 2, 1, has_neighbors=True))
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(3, size=300), rng.choice([0, 1, 2, NAN], 300)])
    return lambda order_column: shaken(model, rows, order_column)


def pairs_of(rows):
    return [np.array(pair)[:, ::-1] for pair in itertools.product(rows, repeat=2)]


def test_the_masses_of_all_sets_of_two_rows_add_up_to_1(discrete):
    # A set's bound is its likelihood in one of its orders, which the seed picks. The likelihood is their mean.
    model = discrete(-1)
    sets = pairs_of(ROWS)
    masses = np.exp([log_prob(model, sets, seed=seed).reshape(len(sets), -1).sum(1) for seed in range(16)])
    assert ((masses.max(0) + masses.min(0)) / 2).sum() == pytest.approx(1, abs=1e-4)
    assert np.mean(masses == masses.max(0), 0)[np.ptp(masses, axis=0) > 0].mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("order_column", [-1, 1])
def test_sets_are_drawn_as_often_as_their_likelihood_says(discrete, order_column):
    """With an order column, the bound counts just the sequences that come out sorted."""
    model = discrete(order_column)
    count = 60_000
    blank = Records.unknown(np.full(count, 2), 2)
    drawn = draw_cells(model, blank, nothing(blank), ~blank.is_known, 0, DrawOptions(in_sequence=True)).reshape(
        count, 2, 2
    )
    assert np.nanmax(drawn, (0, 1)).tolist() == [6, 2] and not np.isnan(drawn[..., 0]).any()
    codes = np.nan_to_num(drawn, nan=9)
    codes = codes[codes[:, 0, 1] <= codes[:, 1, 1]] if order_column >= 0 else codes
    kinds, times = np.unique(np.sort(codes @ [1, 10], 1), axis=0, return_counts=True)
    kinds = kinds[times > 300]
    times = times[times > 300]
    sets = [np.column_stack([pair % 10, np.where(pair // 10 == 9, NAN, pair // 10)]) for pair in kinds]
    masses = np.exp([log_prob(model, sets, seed=seed).reshape(len(sets), -1).sum(1) for seed in range(16)])
    expected = count * (masses.max(0) + masses.min(0)) / 2 * np.where(kinds[:, 0] == kinds[:, 1], 1, 2)
    assert len(times) > 20 and np.abs((times - expected) / np.sqrt(expected)).max() < 4


@pytest.mark.parametrize("order_column", [-1, 1])
def test_the_masses_of_a_next_row_add_up_to_1(discrete, order_column):
    seen = [[0, 0], [1, 2], [0, NAN]]
    sets = [np.array([*seen, row[::-1]]) for row in ROWS if order_column < 0 or row[0] not in (0, 2, 3)]
    terms = log_prob(discrete(order_column), sets, False, np.resize([True, True, True, False], 4 * len(sets)))[3::4]
    if order_column < 0:
        assert np.exp(terms.sum(1)).sum() == pytest.approx(1, abs=1e-4)
    else:  # Given a value in the order column that ties with no other, so that its neighbours are certain.
        np.testing.assert_allclose(np.exp(terms[:, 0]).reshape(2, -1).sum(1), 1, atol=1e-4)


@pytest.mark.parametrize("order_column", [-1, 1])
@pytest.mark.parametrize("in_sequence", [True, False])
def test_a_score_depends_on_neither_the_order_of_rows_nor_the_other_sets(discrete, order_column, in_sequence):
    model = discrete(order_column)
    rng = np.random.default_rng(1)
    sets = [ROWS[rng.integers(len(ROWS), size=size), ::-1] for size in (1, 2, 7, 40, 1100)]
    together = np.split(log_prob(model, sets, in_sequence), np.cumsum([1, 2, 7, 40]))
    for rows, terms in zip(sets, together, strict=True):
        assert log_prob(model, [rng.permutation(rows)], in_sequence).sum() == pytest.approx(terms.sum(), rel=1e-4)


def test_a_cell_s_law_is_its_term_in_the_likelihood_and_is_what_is_drawn(discrete):
    model = discrete(-1)
    seen = [[0, 0], [1, 2], [0, NAN]]
    terms = log_prob(model, [np.array([*seen, [2, each]]) for each in range(3)], False)[3::4, 1]
    shares = scipy.special.softmax(terms)
    records = Records.of(np.tile([*seen, [2, NAN]], (4000, 1)), np.full(4000, 4)).showing(
        np.resize([1] * 7 + [0], (16_000, 2)) > 0
    )
    _, laws = next(laws_of_cells(model, records.take([0]), nothing(records), 1))
    assert laws.mean().numpy()[0] == pytest.approx(shares @ range(3), abs=0.02)
    assert laws.likeliest()[0] == shares.argmax()
    levels = [shares[0] - 0.01, shares[0] + 0.01, 1 - shares[2] - 0.01, 1 - shares[2] + 0.01]
    assert laws.quantiles(levels).numpy().tolist() == [[0, 1, 1, 2]]
    drawn = draw_cells(model, records, nothing(records), ~records.is_known, 0, DrawOptions(with_gaps=False))[3::4, 1]
    np.testing.assert_allclose(np.bincount(drawn.astype(int)) / 4000, shares, atol=0.03)


def test_an_untrained_model_has_the_closed_forms_of_random_effects():
    columns = [Column("x", scale=LINEAR), Column("kind", "category", categories=("a", "b", "c"))]
    model = RowModel(columns, [0], RowSizes(4, 1, 1))
    rng = np.random.default_rng(0)
    alpha = np.array([0.5, 1, 2])
    counts = [[1, 0, 0, 0, 0, 0], [0, 0, 0, *alpha]]
    # Its condition is not told, so the 1.5 that it would explain add to the 0.5 between sets.
    effects = RandomEffects(center=[[0.3], [0]], within_variance=[[0.5], [1]], between_variance=[[0.5], [0]])
    fixed = FixedEffects(slopes=[[7], [0]], offsets=[[2], [0]], explained_variances=[[1.5], [0]])
    model.start_from(Classical(counts, effects, fixed, np.eye(2), NoiseMixture(*np.zeros((3, 2, 1, 1)))))
    for size in (1, 2, 5, 32):
        x = rng.normal(1, 0.7, size)
        kinds = rng.integers(3, size=size)
        terms = log_prob(model, [np.column_stack([x, kinds])]).sum(0)
        times = np.bincount(kinds, minlength=3)
        orders = scipy.special.gammaln(size + 1) - scipy.special.gammaln(times + 1).sum()
        normal = scipy.stats.multivariate_normal(np.full(size, 0.3), 0.5 * np.eye(size) + 2).logpdf(x)
        np.testing.assert_allclose(
            terms, [normal, scipy.stats.dirichlet_multinomial(alpha, size).logpmf(times) - orders], atol=1e-3
        )


def test_the_classical_fit_finds_the_truth():
    rng = np.random.default_rng(0)
    owner = np.repeat(np.arange(1500), 8)
    noise = rng.multivariate_normal([0, 0], [[0.25, 0.2], [0.2, 0.25]], len(owner))
    shares = rng.dirichlet([0.5, 0.5], 1500)[owner, 0]
    told = rng.normal(1, 1, (1500, 1))
    effects = rng.normal(0, [1, 0], (1500, 2))
    rows = np.column_stack([noise + (effects + (told - 1) * [0, 0.8])[owner], rng.random(len(owner)) < shares])
    scales = Scales(
        [Column("x", scale=LINEAR), Column("y", scale=LINEAR), Column("z", "boolean", categories=("0", "1"))]
    )
    found = fit_classical(scales, Records.of(rows, np.full(1500, 8)), told, np.arange(3), 1, True)
    np.testing.assert_allclose(np.stack(found.effects)[:, :2, 0], [[0, 0], [0.25, 0.25], [1, 0]], atol=0.07)
    np.testing.assert_allclose(np.stack(found.fixed)[:, :2, 0], [[0, 0.8], [0, 0.8], [0, 0.64]], atol=0.05)
    np.testing.assert_allclose(found.pseudo_counts[2, 3:], 0.5, atol=0.15)
    assert 0.55 < found.correlation[0, 1] < 0.8  # The uncertain effect of x dilutes it.


@pytest.mark.slow
def test_steps_on_two_devices_are_those_on_one(two_devices):
    rng = np.random.default_rng(0)
    sizes = np.arange(1, 30)
    records = Records.of(ROWS[rng.integers(len(ROWS), size=sizes.sum()), ::-1], sizes)
    sampler = BatchSampler(records, np.ones((29, 1), np.float32), np.zeros(1, int), False, 24)
    weights = []
    for strategy in (tf.distribute.get_strategy(), two_devices):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = RowModel([COLOUR, COUNT], [0], RowSizes(8, 1, 2, 1, has_neighbors=True))
        steps = GraphSteps(model, lambda: keras.optimizers.SGD(global_clipnorm=1.0))
        steps.start(lambda step, rng: sampler.batch(np.arange(29), True, step, rng), 0)
        before = np.concatenate([each.numpy().ravel() for each in shaken(model, records.values, 1).trainable_weights])
        train(steps, Replay(recorded=[0.1] * 10), None, Job())
        weights.append(np.concatenate([each.numpy().ravel() for each in model.trainable_weights]) - before)
    assert np.abs(weights[0]).max() > 0.02
    np.testing.assert_allclose(*weights, atol=1e-4)
