"""Questions to a `SetFlow`, with sets as arrays. A `SetDensity` has methods for the same, which also read files."""

import numpy as np
import numpy.typing as npt
import scipy.special

from tfp_setflow.arguments import whole_number
from tfp_setflow.checks import as_seed
from tfp_setflow.columns.records import Records
from tfp_setflow.density.classes import shares_by_label
from tfp_setflow.sets.batch_queries import SetQuery, posterior_attribute, require_posterior
from tfp_setflow.sets.batches import Conditions, Sets, as_ragged
from tfp_setflow.sets.detector import AnomalyDetector
from tfp_setflow.sets.fitted_flow import calibrated_samples, class_log_likelihoods, record_of
from tfp_setflow.sets.graphs import MAX_SAMPLED_VALUES
from tfp_setflow.sets.set_flow import SetFlow

__all__ = ["AnomalyDetector", "classify", "complete", "embed", "predictive_log_prob", "rank"]


def complete(
    model: SetFlow,
    observed: npt.ArrayLike,
    count: int,
    condition: Conditions = None,
    *,
    seed: int | None = None,
    partial: bool = False,
) -> np.ndarray:
    """`count` new entities [count, D] of the set that `observed` [n, D] is a random sample of.

    With `partial`, `observed` is one side of a surface, and the new points lie on the rest.
    """
    count = whole_number(count, "count", 1, MAX_SAMPLED_VALUES // require_posterior(model).entity_size)
    if partial:
        return model.partial_scan(observed, condition, seed=seed).draw(count)
    return model.posterior(observed, condition).sample(count, np.random.default_rng(int(as_seed(seed))))


def predictive_log_prob(
    model: SetFlow, observed: npt.ArrayLike, candidates: npt.ArrayLike, condition: Conditions = None
) -> np.ndarray:
    """log p(x | observed) of each of `candidates` [count, D] as the set's next entity."""
    return require_posterior(model).posterior(observed, condition).log_prob(candidates)


def rank(model: SetFlow, query: npt.ArrayLike, candidates: npt.ArrayLike, condition: Conditions = None) -> np.ndarray:
    """Bayesian Sets' score of each candidate, log p(x | query) - log p(x). Above 0, it belongs more than most."""
    return require_posterior(model).posterior(query, condition).log_ratio(candidates)


def classify(
    model: SetFlow, sets: Sets, prior: npt.ArrayLike | None = None, *, importance_samples: int = 16
) -> np.ndarray:
    """Each class's probability [sets, classes], in the order of the labels.

    A flow from `SetDensity` or `setflow fit` gives the calibrated probabilities of `SetDensity.predict_proba`. Any
    other applies Bayes' rule to its likelihoods, each from `importance_samples` draws. `prior` weighs the classes. By
    default they weigh as they did in the fit, or equally under Bayes' rule.
    """
    if not isinstance(model, SetFlow):
        raise ValueError("this function takes a SetFlow; a SetDensity has the method predict_proba")
    if not model.num_classes:
        raise ValueError("only a model that was fitted with class labels can classify")
    weights = np.ones(model.num_classes) if prior is None else np.asarray(prior, np.float64)
    if weights.shape != (model.num_classes,) or not ((weights > 0) & np.isfinite(weights)).all():
        raise ValueError(f"prior is {prior!r}, but must be {model.num_classes} positive numbers")
    record = record_of(model)
    if not record.head:
        return scipy.special.softmax(class_log_likelihoods(model, sets, importance_samples) + np.log(weights), axis=1)

    ragged = as_ragged(sets, model.entity_size)
    rows = Records.of(model.normalization.apply(ragged).values.numpy(), ragged.row_lengths().numpy())
    samples = calibrated_samples(model)
    shares = shares_by_label(record, lambda: rows, lambda: class_log_likelihoods(model, ragged, samples)).numpy()
    if prior is None:
        return shares
    shares = shares * weights / record.class_sizes
    return shares / shares.sum(1, keepdims=True)


def embed(model: SetFlow, sets: Sets, condition: Conditions = None) -> np.ndarray:
    """A vector for each set: the posterior mean of its global noise, which is standard normal over sets."""
    return posterior_attribute(model, SetQuery.of(model, sets, condition), "embedding")
