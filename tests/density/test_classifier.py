"""Sets of normal rows, whose classes have closed-form probabilities."""

import numpy as np
import pytest
import scipy.special

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.density import rivals
from tfp_setflow.density.classifier import SetClassifier
from tfp_setflow.density.encoder import SetEncoder

NONE = np.zeros(0, int), np.zeros((0, 2))


def draw(count, seed, shift=0.5, width=2):
    """And their classes, and the true log-likelihoods under each."""
    rng = np.random.default_rng(seed)
    labels, rows = rng.integers(2, size=count), rng.normal(size=(count, 12, width))
    rows[..., 0] += shift * labels[:, None]
    truth = np.transpose([-np.square(rows[..., 0] - shift * label).sum(1) / 2 for label in range(2)])
    return Records.of_sets(list(rows)), labels, truth


def columns(rows):
    return tuple(Column(str(at)) for at in range(rows.values.shape[1]))


def log_loss(shares, labels):
    return -np.log(shares[np.arange(len(labels)), labels]).mean()


def test_probabilities_are_near_the_true_ones_and_the_held_out_loss_is_honest():
    (rows, labels, _), (new, classes, truth) = draw(500, 0), draw(2000, 1)
    model, held = SetClassifier.fit(columns(rows), rows, labels, *NONE)
    shares = model.shares(new, None).numpy()
    assert np.abs(shares - scipy.special.softmax(truth, 1)).mean() < 0.06
    assert abs(log_loss(np.exp(held.log_shares), labels) - log_loss(shares, classes)) < 0.06


def test_few_wide_sets_with_random_classes_give_no_confidence_even_if_bayes_rule_has_it():
    (rows, labels, _), (new, classes, _), rng = draw(60, 0, 0, 50), draw(300, 1, 0, 50), np.random.default_rng(2)
    model, _ = SetClassifier.fit(columns(rows), rows, labels, np.arange(60), rng.normal(0, 100, (60, 2)))
    shares = model.shares(new, lambda: rng.normal(0, 100, (300, 2))).numpy()
    assert shares.max() < 0.9 and log_loss(shares, classes) < 0.75


def test_bayes_rule_is_used_where_it_validates_better():
    (rows, labels, truth), (new, _, later) = draw(150, 0, width=30), draw(300, 1, width=30)
    model, _ = SetClassifier.fit(columns(rows), rows, labels, np.arange(150), truth)
    assert np.abs(model.shares(new, lambda: later) - scipy.special.softmax(later, 1)).mean() < 0.08


def test_an_estimate_that_leaves_a_set_out_knows_nothing_of_its_target():
    rows, targets = draw(200, 0)[0], np.random.default_rng(1).normal(size=(200, 1))
    encoder, left_out = SetEncoder.fit(columns(rows), rows, targets)
    fitted, unseen = (np.corrcoef(targets.T, each[:, 0].T)[0, 1:] for each in (encoder.encode(rows).numpy(), left_out))
    assert np.abs(unseen).max() < 0.25 < fitted.max()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[0] * 6 + [1], [0, 1, 3], [0] * 10 + [1] * 10 + [3], [0, 0, 1, 1], [1] * 5])
def test_the_logistic_rival_takes_tiny_and_absent_classes_and_never_sees_the_set_that_it_scores(labels):
    labels = np.array(labels)
    shares = np.exp(rivals.logistic_log_shares(5.0 * np.eye(4)[labels], labels, 4))
    np.testing.assert_allclose(shares.sum(1), 1)
    of_true_class = shares[np.arange(len(labels)), labels]
    class_sizes = np.bincount(labels)[labels]
    assert (of_true_class[class_sizes == 1] < 1e-5).all() and (of_true_class[class_sizes > 1] > 0.75).all()
