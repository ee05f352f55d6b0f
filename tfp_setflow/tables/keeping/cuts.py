"""Cuts the laws of cells to what the rules allow.

A cell is a gap as often as before, if it may be either. The probability that it has a value goes to the allowed values,
in their proportions, or all to the one that is fixed. To score a cell, a millionth of the uncut law is mixed in. So a
cell that breaks a rule has a finite score, and the probabilities still add up to 1.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.normal_mixture import logsumexp
from tfp_setflow.columns.scales import BODY, FIRST_LISTED, GAP, OTHER, Cells
from tfp_setflow.columns.segments import NAN
from tfp_setflow.distributions.column_laws import IMPOSSIBLE, ColumnLaws
from tfp_setflow.tables.keeping.allowed import Allowed, is_within
from tfp_setflow.tables.keeping.keeper import has_allowed_level
from tfp_setflow.tables.layout import ColumnLayout, in_span

_UNCUT_SHARE = 1e-6
_FORBIDDEN = -1e4  # is added to a logit. Where no level is allowed, they then keep their proportions.


class CutLaws(NamedTuple):
    """Of the cells [columns, rows]. Gains and masses are logarithms."""

    laws: ColumnLaws  # with the levels' probabilities after the cut
    ends: tf.Tensor  # [2, columns, rows]: the places to which the body is cut. They cross if it has no room.
    is_fixed: tf.Tensor  # Categories never are, since the cut of their levels leaves just the one.
    value_gain: tf.Tensor  # by which an allowed value becomes more likely
    other_gain: tf.Tensor  # the same of an allowed gap, and of what the schema does not allow for
    fixed_mass: tf.Tensor

    @classmethod
    def of(cls, laws: ColumnLaws, allowed: Allowed, layout: ColumnLayout, span: slice | None) -> "CutLaws":
        """The `laws` are of the span's columns, and what is `allowed` is of all."""
        groups = layout.groups
        ends = tf.stack([in_span(end, span) for end in layout.scales.places_between(allowed.low, allowed.high)])
        allowed = allowed if span is None else allowed.at(span)
        is_fixed = ~tf.math.is_nan(allowed.fixed) & ~in_span(layout.scales.is_listed, span)
        body_share = tf.where(ends[0] < ends[1], laws.log_mass_between(ends), IMPOSSIBLE)
        level_values, is_gap_level = _described_levels(layout)
        indices = np.arange(layout.count)[:, None]

        parts = []
        of_cells = (allowed.low, allowed.high, allowed.may_be_gap, allowed.may_be_value, is_fixed, body_share)
        for log_levels, values, is_gap, columns, *of_group in zip(
            laws.log_levels,
            groups.split_levels(tf.constant(level_values), span),
            groups.split_levels(tf.constant(is_gap_level), span),
            groups.split_levels(tf.constant(indices), span),
            *(groups.split(each[..., None], span) for each in of_cells),
            strict=True,
        ):
            low, high, may_be_gap, may_be_value, is_all_fixed, of_body = of_group
            is_inside = is_within(values, low, high) & _unmasked(allowed.levels, columns, log_levels.shape[2])
            shares = tf.where(np.arange(log_levels.shape[2]) == BODY, of_body, tf.where(is_inside, 0.0, IMPOSSIBLE))
            shares = tf.where(may_be_value, tf.where(is_all_fixed, 0.0, shares), IMPOSSIBLE)
            parts.append(_cut_levels(log_levels, shares, is_gap, may_be_gap))
        log_levels, *gains = zip(*parts, strict=True)
        return cls(laws._replace(log_levels=list(log_levels)), ends, is_fixed, *(tf.concat(each, 0) for each in gains))

    def ends_within(self, preferred: tf.Tensor) -> tf.Tensor:
        """The part of the `ends` that lies between the preferred ones, or where there is none, the `ends` alone."""
        shared = tf.stack([tf.maximum(self.ends[0], preferred[0]), tf.minimum(self.ends[1], preferred[1])])
        fallback = tf.where(self.ends[0] < self.ends[1], self.ends, preferred)
        return tf.where(self.is_fixed, preferred, tf.where(shared[0] < shared[1], shared, fallback))

    def log_prob(self, uncut: tf.Tensor, cells: Cells, values: tf.Tensor, allowed: Allowed) -> tf.Tensor:
        """Of all columns, from the scores of the uncut laws. The `values` have NaN for gaps and for codes."""
        is_kept = allowed.admits(values)
        for column, levels in allowed.levels.items():
            is_kept &= has_allowed_level(values[column], levels) | (tf.range(tf.shape(values)[0]) != column)[:, None]
        is_gap = tf.math.is_nan(values)
        is_other = (cells.level == OTHER) & ~self.is_fixed  # It is so unlikely already that no rule cuts it.
        cut = uncut + tf.where(is_gap | is_other, self.other_gain, self.value_gain)
        kept = logsumexp(tf.stack([cut + math.log1p(-_UNCUT_SHARE), uncut + math.log(_UNCUT_SHARE)], -1))
        kept = tf.where(self.is_fixed & ~is_gap, self.fixed_mass + math.log1p(-_UNCUT_SHARE), kept)
        return tf.where(is_kept | is_other, kept, uncut + math.log(_UNCUT_SHARE))


def _cut_levels(
    log_levels: tf.Tensor, shares: tf.Tensor, is_gap: tf.Tensor, may_be_gap: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """The new log-probabilities [columns, rows, levels], and the last three fields of `CutLaws`.

    `shares` has the logarithm of the part of each level that is allowed.
    """
    is_other = np.arange(log_levels.shape[2]) == OTHER
    is_value = ~is_gap & ~is_other

    def mass(terms: tf.Tensor, is_counted: tf.Tensor) -> tf.Tensor:
        return logsumexp(tf.where(is_counted, terms, IMPOSSIBLE))[..., None]

    of_allowed = mass(log_levels + shares, is_value)
    has_room = of_allowed > IMPOSSIBLE / 2
    total = mass(log_levels, is_other | (is_gap & may_be_gap) | (is_value & has_room))
    value_gain = tf.where(has_room, mass(log_levels, is_value) - of_allowed, 0) - total
    is_allowed = tf.where(is_value, has_room & (shares > IMPOSSIBLE / 2), may_be_gap)
    cut = tf.where(is_allowed, tf.where(is_value, shares + value_gain, -total), _FORBIDDEN)
    return log_levels + cut, value_gain[..., 0], -total[..., 0], (mass(log_levels, ~is_gap) - total)[..., 0]


def _described_levels(layout: ColumnLayout) -> tuple[np.ndarray, np.ndarray]:
    """[columns, levels]: the value of each category and atom, or NaN; and which levels a rule takes for gaps."""
    values = np.full((layout.count, layout.level_counts.max()), NAN)
    is_gap = np.zeros(values.shape, bool)
    for at, column in enumerate(layout.scales.columns):
        listed = np.arange(len(column.categories)) if column.is_listed else column.atoms
        values[at, FIRST_LISTED : FIRST_LISTED + len(listed)] = listed
        is_gap[at] = np.isin(values[at], column.codes)
    is_gap[:, GAP] = True
    return values, is_gap


def _unmasked(levels: dict[int, tf.Tensor], columns: tf.Tensor, level_count: int) -> tf.Tensor | bool:
    """[columns, rows, levels]: what `Allowed.levels` leave to a group of these columns [columns, 1, 1]."""
    is_left: tf.Tensor | bool = True
    for column, categories in levels.items():
        spare = level_count - FIRST_LISTED - categories.shape[1]
        if spare >= 0:
            is_left &= tf.pad(categories, [[0, 0], [FIRST_LISTED, spare]], constant_values=True) | (columns != column)
    return is_left
