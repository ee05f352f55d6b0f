"""A Bayesian linear mixed model, whose variances are chosen by the marginal likelihood.

    value = fixed . coefficients + random . effects[entity] + noise / sqrt(weight)

Every unknown has a normal prior, so the posterior is a closed form in sums over each entity's rows. The variances
follow MacKay's fixed point (Bayesian Interpolation, 1992): each is scaled by the ratio of what the posterior means
show to what it let them show. statsmodels' `MixedLM` has no priors on coefficients, and is too slow to refit often.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

VAGUE = 0  # the family of coefficients that are not shrunk
_VAGUE_VARIANCE = 100.0  # The values are about standard normal.
_FIRST_VARIANCE = 0.1
_LEAST_VARIANCE = 1e-8
_ROUNDS = 30
_ENOUGH_GAIN = 0.02  # nats a round
_BLOCK_ROWS = 1024  # whose matrices fit into a processor's cache


class Data(NamedTuple):
    fixed: np.ndarray  # [rows, P]
    random: np.ndarray  # [rows, Q]. Without entities Q is 0.
    entity: np.ndarray
    weights: np.ndarray
    values: np.ndarray

    def take(self, rows: np.ndarray) -> "Data":
        return Data(*(part[rows] for part in self))


class Sharing(NamedTuple):
    """Which unknowns share a variance."""

    blocks: np.ndarray  # [P]. The coefficients of a block have one variance.
    families: np.ndarray  # [P]. A block of which little is known takes the variance of its family.
    correlated: int  # So many effects have a full covariance. The others share one variance.


class Variances(NamedTuple):
    coefficients: np.ndarray  # [P]
    effects: np.ndarray  # [Q, Q]
    noise: float


class Sums:
    """Weighted sums of products of the data, by entity where the random columns take part."""

    def __init__(self, data: Data, entities: int) -> None:
        weighted = data.fixed.T * data.weights
        self.data = data
        self.fixed_fixed = weighted @ data.fixed
        self.fixed_values = weighted @ data.values
        self.random_fixed = _by_entity(data, data.fixed, entities)
        self.random_random = _by_entity(data, data.random, entities)
        self.random_values = _by_entity(data, data.values[:, None], entities)[..., 0]


def _by_entity(data: Data, columns: np.ndarray, entities: int) -> np.ndarray:
    """[entities, Q, columns]: the sums of each random column times each of the `columns`."""
    rows, size = data.random.shape
    places = data.entity[:, None] * size + np.arange(size)
    entries = (data.random * data.weights[:, None]).ravel()
    spread = scipy.sparse.csc_array((entries, places.ravel(), size * np.arange(rows + 1)), (entities * size, rows))
    return (spread @ columns).reshape(entities, size, columns.shape[1])


class Posterior:
    """Given the variances.

    Attributes:
        coefficients: Their means [P], with their `covariance` [P, P].
        effects: Their means [entities, Q], and `effect_covariances` [entities, Q, Q] were the coefficients known.
        absorbed: [entities, Q, P]: how far each effect falls as a coefficient rises.
        residuals: Of the fitted rows.
        log_evidence: The marginal log-likelihood, but for a constant.
    """

    def __init__(self, sums: Sums, variances: Variances) -> None:
        data = sums.data
        noise = variances.noise
        effect_precisions = sums.random_random / noise + np.linalg.inv(variances.effects)
        self.effect_covariances = np.linalg.inv(effect_precisions)
        self.absorbed = self.effect_covariances @ sums.random_fixed / noise

        absorbed = self.absorbed.reshape(-1, data.fixed.shape[1])
        scatter = sums.fixed_fixed - sums.random_fixed.reshape(absorbed.shape).T @ absorbed
        precision = scatter / noise + np.diag(1 / variances.coefficients)
        self.covariance = np.linalg.inv(precision)
        self.coefficients = self.covariance @ (sums.fixed_values - sums.random_values.ravel() @ absorbed) / noise
        left = sums.random_values - sums.random_fixed @ self.coefficients
        self.effects = np.einsum("eij,ej->ei", self.effect_covariances, left) / noise

        self.residuals = data.values - self.predict(data)
        log_determinant = (
            len(data.values) * np.log(noise)
            + np.linalg.slogdet(effect_precisions @ variances.effects)[1].sum()
            + np.linalg.slogdet(precision * variances.coefficients)[1]
        )
        self.log_evidence = -(log_determinant + (data.weights * data.values) @ self.residuals / noise) / 2

    def predict(self, data: Data) -> np.ndarray:
        return data.fixed @ self.coefficients + (data.random * self.effects[data.entity]).sum(1)

    def coefficient_variances(self, data: Data) -> np.ndarray:
        """What the errors of the coefficients add to the variance of each row's prediction."""
        unabsorbed = data.fixed.copy()
        for index, column in enumerate(data.random.T):
            unabsorbed -= column[:, None] * self.absorbed[data.entity, index]
        return (unabsorbed @ self.covariance * unabsorbed).sum(1)


def bilinear_forms(left: np.ndarray, matrices: np.ndarray, right: np.ndarray, entity: np.ndarray) -> np.ndarray:
    """Of each row's two vectors, in its entity's matrix."""
    forms = np.zeros(len(left))
    for start in range(0, len(left), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        forms[rows] = (left[rows, None, :] @ matrices[entity[rows]] @ right[rows, :, None])[:, 0, 0]
    return forms


def fit_variances(sums: Sums, sharing: Sharing) -> tuple[Variances, Posterior]:
    coefficients = np.where(sharing.families == VAGUE, _VAGUE_VARIANCE, _FIRST_VARIANCE)
    variances = Variances(coefficients, _FIRST_VARIANCE * np.eye(sums.data.random.shape[1]), _FIRST_VARIANCE)
    posterior = Posterior(sums, variances)
    for _ in range(_ROUNDS):
        earlier = posterior.log_evidence
        variances = _improved(variances, posterior, sums, sharing)
        posterior = Posterior(sums, variances)
        if abs(posterior.log_evidence - earlier) < _ENOUGH_GAIN:
            break
    return variances, posterior


def _improved(variances: Variances, posterior: Posterior, sums: Sums, sharing: Sharing) -> Variances:
    """One round of the fixed point."""
    squares = posterior.coefficients**2
    determined = np.maximum(1 - np.diag(posterior.covariance) / variances.coefficients, 1e-12)

    def total(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, values)[labels]

    of_family = total(squares, sharing.families) / total(determined, sharing.families)
    of_block = (total(squares, sharing.blocks) + of_family) / (total(determined, sharing.blocks) + 1)
    coefficients = np.where(sharing.families == VAGUE, _VAGUE_VARIANCE, of_block.clip(_LEAST_VARIANCE, _VAGUE_VARIANCE))

    # What the effects' means are expected to scatter by: their prior's covariance less their posterior's.
    from_coefficients = np.tensordot(posterior.absorbed @ posterior.covariance, posterior.absorbed, ((0, 2), (0, 2)))
    expected = (variances.effects - posterior.effect_covariances).sum(0) - from_coefficients
    shown = posterior.effects.T @ posterior.effects
    effects = _rescaled(variances.effects, shown, expected, sharing.correlated)

    freedom = len(posterior.residuals) - determined.sum() - np.trace(np.linalg.solve(variances.effects, expected))
    noise = sums.data.weights @ posterior.residuals**2 / max(freedom, 1.0)
    return Variances(coefficients, effects, max(noise, _LEAST_VARIANCE))


def _rescaled(covariance: np.ndarray, shown: np.ndarray, expected: np.ndarray, correlated: int) -> np.ndarray:
    """The covariance of the effects, moved by the map that takes the `expected` scatter to the `shown` one."""
    size = len(covariance)
    steady = 0.1 * covariance  # keeps a direction that the data says nothing of as it is
    shown = shown + steady
    expected = expected + steady
    first = np.s_[:correlated, :correlated]
    rest = np.s_[correlated:, correlated:]
    factor = np.eye(size)
    if correlated:
        factor[first] = np.linalg.cholesky(shown[first]) @ np.linalg.inv(np.linalg.cholesky(expected[first]))
    if size > correlated:
        factor[rest] *= np.sqrt(np.trace(shown[rest]) / np.trace(expected[rest]))
    return factor @ covariance @ factor.T + _LEAST_VARIANCE * np.eye(size)


def effects_given(coefficients: np.ndarray, data: Data, variances: Variances) -> tuple[np.ndarray, np.ndarray]:
    """The means and covariances of all entities' effects. It needs little memory, so the data may be large."""
    entities = data.entity.max() + 1
    precisions = _by_entity(data, data.random, entities) / variances.noise + np.linalg.inv(variances.effects)
    covariances = np.linalg.inv(precisions)
    left = _by_entity(data, (data.values - data.fixed @ coefficients)[:, None], entities)
    return (covariances @ left)[..., 0] / variances.noise, covariances
