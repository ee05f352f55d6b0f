"""Finds the totals and averages that a spreadsheet puts among a table's rows, so that they are not read as data.

A word alone proves nothing, since "Average" is also a rating and "Total" a company. So a row is taken for a summary
when its numbers are the sums or the means of other rows, more closely than chance explains. A label is such a word in
a cell. The terms are the rows that a summary may be made of, and a block is some consecutive terms.
"""

import dataclasses
import itertools
import math
import re

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
from pandas.api import types

from tfp_setflow.columns.numerals import TEXT

_SUM_WORDS = "(?:sub-?|grand )?totals?|sums?|overall|all|totale|totaal|summe|gesamt|ergebnis|suma|somme|итого|合計|合计"
_MEAN_WORDS = "averages?|avg|means?|mittelwert|durchschnitt|moyenne|promedio|media|平均"
_OTHER_WORDS = "median|min|minimum|max|maximum|sd|std|stdev|count"  # They are no terms of a sum, but prove nothing.
_LABEL = rf"(?:^|[ (])(?:{_SUM_WORDS}|{_MEAN_WORDS}|{_OTHER_WORDS})(?:$|[ .:)])"
_ORNAMENTS = "[$€£¥% '\u00a0\u202f]"  # of a number
_MOST_COLUMNS = 60  # that are compared
_MOST_CELLS = 2_000_000  # that are compared
_SCREENED_ROWS = 30  # whose sizes tell whether the first or the last row may be a total
_MOST_TESTED = 200  # of the rows that have one label
_LEAST_UNLABELLED_TERMS = 5
# The greatest probability that ordinary rows would agree as well.
_CHANCE_OF_USUAL_TOTALS = 0.1  # that are labelled as sums, and repeat or stand position an end
_CHANCE_WITH_LABEL = 0.005
_CHANCE_WITHOUT_LABEL = 1e-3


@dataclasses.dataclass
class _Label:
    """One word in one column, and the rows that have it there."""

    word: str
    texts: dict[int, str] = dataclasses.field(default_factory=dict)  # by row


@dataclasses.dataclass(frozen=True)
class _Agreement:
    """How a row's numbers compare with the sums or the means of some other rows."""

    agreeing: int = 0
    differing: int = 0
    chance: float = 1.0

    @property
    def holds(self) -> bool:
        # A column such as a price may hold something else, such as a ratio of two sums.
        return self.agreeing > 0 and 2 * self.agreeing >= self.differing


def refuse_summary_rows(table: pd.DataFrame) -> None:
    """Raises a ValueError that names the first row of totals or averages, if there is one.

    The columns may be text or have types of their own. The message has the row's index if that is named "line" or
    "row", and otherwise its position. An index of text is searched for labels too, as `pivot_table` puts them there.
    """
    if len(table) < 3 or table.empty:
        return
    table = table.iloc[:, :_MOST_COLUMNS]
    labels = _labels(table)
    sizes = _screened_sizes(table)
    has_large_end = (np.maximum(sizes[0], sizes[-1]) > 2 * sizes[1:-1].max(axis=0)).any()
    if not labels and not has_large_end:  # This spares reading most tables' numbers.
        return
    with_numbers = np.flatnonzero(sizes.any(axis=(0, 2)))
    numbers = _numbers(table.iloc[:, with_numbers[: max(3, _MOST_CELLS // len(table))]])
    labelled = {row: text for label in labels for row, text in label.texts.items()}
    found = [row for label in labels for row in _summaries(label, numbers, list(labelled))]
    found += [row for row in (0, len(table) - 1) if _is_bare_total(row, numbers, list(labelled))]
    if found:
        raise ValueError(_message(table, sorted(set(found)), labelled))


def _labels(table: pd.DataFrame) -> list[_Label]:
    levels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    columns = [*levels, *(cells for _, cells in table.items())]
    texts = [pd.Series(cells).astype(TEXT) for cells in columns if cells.dtype.kind not in "biufcmM"]
    if not texts:
        return []
    # One search serves all columns, since the pattern is compiled for each.
    cells = pyarrow.array(pd.concat(texts, ignore_index=True))
    has_word = pyarrow.compute.match_substring_regex(cells, _LABEL, ignore_case=True).fill_null(False)
    labels: dict[tuple[int, str, bool], _Label] = {}
    for position, text in zip(np.flatnonzero(has_word).tolist(), cells.filter(has_word).to_pylist(), strict=True):
        column, row = divmod(position, len(table))
        match = re.search(_LABEL, text.lower())
        if match:
            word = match[0].strip(" ().:")
            is_alone = word == text.lower().strip(" ().:")  # "Total" is tested apart from "Total protein".
            labels.setdefault((column, word, is_alone), _Label(word)).texts[row] = text
    return list(labels.values())


def _screened_sizes(table: pd.DataFrame) -> np.ndarray:
    """[rows, columns, 2]: the `_rough_sizes` of the first row, the last, and some between them."""
    rows = np.linspace(0, len(table) - 1, min(len(table), _SCREENED_ROWS)).round().astype(int)
    screened = table.iloc[rows]
    return np.array([[_rough_sizes(cell) for cell in row] for row in screened.to_numpy(object)])


def _rough_sizes(cell: object) -> tuple[float, float]:
    """With a decimal point, and with a decimal comma. Both are 0 for what is no number."""
    text = re.sub(f"{_ORNAMENTS}|^-", "", str(cell))
    if not re.fullmatch(r"[0-9][0-9.,]*", text):
        return 0.0, 0.0
    with_point = text.replace(",", "")
    with_comma = text.replace(".", "").replace(",", ".")
    return _float_or_zero(with_point), _float_or_zero(with_comma)


def _float_or_zero(digits: str) -> float:
    return float(digits) if digits.count(".") < 2 else 0.0


def _numbers(table: pd.DataFrame) -> np.ndarray:
    """[rows, columns], with NaN for what is no number. Text is read with the decimal mark that more cells allow."""
    is_typed = np.array([types.is_integer_dtype(own) or types.is_float_dtype(own) for own in table.dtypes], bool)
    numbers = np.full(table.shape, np.nan)
    numbers[:, is_typed] = table.loc[:, is_typed].astype("Float64").to_numpy(float, na_value=np.nan)
    if not is_typed.all():
        texts = pd.concat([cells.astype(TEXT) for _, cells in table.loc[:, ~is_typed].items()], ignore_index=True)
        texts = texts.str.replace(_ORNAMENTS, "", regex=True)
        with_point = _parse(texts, ".", ",").reshape(-1, len(table))
        with_comma = _parse(texts, ",", ".").reshape(-1, len(table))
        has_commas = np.isnan(with_comma).sum(axis=1) < np.isnan(with_point).sum(axis=1)
        numbers[:, ~is_typed] = np.where(has_commas[:, None], with_comma, with_point).T
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _parse(texts: pd.Series, decimal: str, thousands: str) -> np.ndarray:
    pattern = f"-?[0-9]+(?:[{thousands}][0-9]{{3}})*(?:[{decimal}][0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?"
    numerals = texts.where(texts.str.fullmatch(pattern, na=False))
    plain = numerals.str.replace(thousands, "").str.replace(decimal, ".")
    return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def _summaries(label: _Label, numbers: np.ndarray, labelled: list[int]) -> list[int]:
    """The label's rows, if most of them sum up others."""
    if re.fullmatch(_OTHER_WORDS, label.word):
        return []
    rows = list(label.texts)
    is_sum = re.fullmatch(_SUM_WORDS, label.word) is not None
    # Other labels may be summaries too, or may be data.
    choices = [labelled, rows] if len(labelled) > len(rows) else [labelled]
    for left_out in choices:
        terms = _Terms(numbers, left_out)
        if not len(terms.rows):
            continue
        tested = rows[:_MOST_TESTED]
        # "Overall" may be a mean, and a row of totals often has means for its prices and rates.
        agreements = {row: terms.best_agreement(row, may_be_sum=is_sum) for row in tested}
        holding = {row: found.chance for row, found in agreements.items() if found.holds}
        is_usual_total = is_sum and (len(rows) > 1 or not terms.rows[0] < rows[0] < terms.rows[-1])
        most_chance = _CHANCE_OF_USUAL_TOTALS if is_usual_total else _CHANCE_WITH_LABEL
        # Each has several blocks to agree with, and the rows that agree might have been others.
        log_chance = np.log(np.clip(2 * np.array(list(holding.values())), 1e-300, 1)).sum()
        log_chance += math.log(math.comb(len(tested), len(holding)))
        if 2 * len(holding) > len(tested) and log_chance < np.log(most_chance):
            return list(holding)
        if len(rows) == 1 and terms.is_set_apart(rows[0], is_sum, agreements[rows[0]]):
            return rows
    return []


def _is_bare_total(row: int, numbers: np.ndarray, labelled: list[int]) -> bool:
    """Whether the first or the last row holds the sums of all others, under no label or one that we do not know."""
    terms = _Terms(numbers, [row, *labelled])
    if len(terms.rows) < _LEAST_UNLABELLED_TERMS:
        return False
    is_larger = np.abs(numbers[row]) > 2 * terms.largest
    agreement = terms.agreement(np.where(is_larger, numbers[row], np.nan), 0, len(terms.rows), may_be_sum=True)
    return agreement.holds and agreement.chance < _CHANCE_WITHOUT_LABEL


class _Terms:
    """The rows that a summary may be made of."""

    def __init__(self, numbers: np.ndarray, left_out: list[int]) -> None:
        self.numbers = numbers
        self.rows = np.setdiff1d(np.arange(len(numbers)), left_out)
        values = numbers[self.rows]
        self._values = values
        self.least = np.fmin.reduce(values, axis=0, initial=np.inf)
        self.greatest = np.fmax.reduce(values, axis=0, initial=-np.inf)
        self.largest = np.fmax.reduce(np.abs(values), axis=0, initial=0)
        self.steps = _decimal_steps(values[:1000])
        self._sorted = np.sort(values, axis=0)
        self._run_starts = np.flatnonzero(np.diff(self.rows, prepend=-2) > 1)
        # Each is [rows + 1, columns], so that a block's is a difference.
        self._sums = _running_sums(np.nan_to_num(values))
        self._counts = _running_sums(~np.isnan(values))
        self._nonzeros = _running_sums(np.nan_to_num(values) != 0)
        differences = pd.DataFrame(values).ffill().diff().fillna(0)
        self._changes = _running_sums(differences.to_numpy() != 0)

    def best_agreement(self, row: int, may_be_sum: bool) -> _Agreement:
        """With the run of rows above it, the run below it, all rows above it, or all below it."""
        position = int(np.searchsorted(self.rows, row))
        count = len(self.rows)
        run_start = self._run_starts[self._run_starts < position].max(initial=0)
        run_end = self._run_starts[self._run_starts > position].min(initial=count)
        blocks = {(run_start, position), (position, run_end), (0, position), (position, count)}
        agreements = [self.agreement(self.numbers[row], start, end, may_be_sum) for start, end in blocks if start < end]
        holding = [agreement for agreement in agreements if agreement.holds]
        return min(holding, key=lambda agreement: agreement.chance, default=_Agreement())

    def agreement(self, claimed: np.ndarray, start: int, end: int, may_be_sum: bool) -> _Agreement:
        """Compares a row's `claimed` numbers with the sums and the means of the terms from `start` to `end`."""
        sums = self._sums[end] - self._sums[start]
        counts = self._counts[end] - self._counts[start]
        is_compared = ~np.isnan(claimed) & (counts > 0) & (self.least < self.greatest)
        # Terms with decimals may have been rounded after they were added up.
        rounding = np.where(self.steps < 1, self.steps, 0) * np.sqrt(counts)
        own_steps = _decimal_steps(claimed[None])
        slack = 1e-9 * np.abs(claimed)
        sum_tolerance = np.maximum(rounding, np.minimum(own_steps, 0.01)) / 2 + slack
        mean_tolerance = np.minimum(own_steps, np.maximum(self.steps, 0.01)) / 2 + slack
        is_sum = may_be_sum & (np.abs(claimed - sums) <= sum_tolerance)
        is_mean = np.abs(claimed - sums / np.maximum(counts, 1)) <= mean_tolerance
        # A row that repeats its neighbours' number shows nothing, though that is their mean, or the sum of one.
        has_terms = self._nonzeros[end] - self._nonzeros[start] > 1
        varies = self._changes[end] - self._changes[start + 1] > 0
        agrees = is_compared & ((is_sum & has_terms) | (is_mean & varies & (counts > 1)))
        differs = is_compared & ~(is_sum | is_mean)
        chances = []
        for column in np.flatnonzero(agrees).tolist():
            terms = self._values[start:end, column]
            # In a sorted column, a row lies near the mean of its neighbours.
            spread = max(np.nanmax(terms) - np.nanmin(terms), mean_tolerance[column])
            nearness = 0 if is_sum[column] else 4 * mean_tolerance[column] / spread
            chances.append(min(1.0, max(nearness, self._chance(column, claimed[column]))))
        return _Agreement(int(agrees.sum()), int(differs.sum()), float(np.prod(chances)) * (1 + differs.sum()))

    def is_set_apart(self, row: int, is_sum: bool, agreement: _Agreement) -> bool:
        """Whether a lone label above or below all terms is a summary, though the arithmetic alone cannot show it."""
        if self.rows[0] < row < self.rows[-1] or len(self.rows) < 2:
            return False
        claimed = self.numbers[row]
        if agreement.holds:  # Small whole numbers may agree by chance, but data has no other gaps or decimals.
            is_always_given = self._counts[-1] == len(self.rows)
            is_finer = _decimal_steps(claimed[None]) < self.steps
            if (is_always_given & np.isnan(claimed)).any() or is_finer.any():
                return True
        # A total that is out of date, or whose terms were rounded.
        is_near_sum = np.abs(claimed - self._sums[-1]) < 0.25 * np.abs(self._sums[-1])
        return is_sum and bool((is_near_sum & (np.abs(claimed) > 1.5 * self.largest)).any())

    def _chance(self, column: int, value: float) -> float:
        """Of an ordinary cell's being this value."""
        given = self._sorted[: int(self._counts[-1, column]), column]
        share = (np.searchsorted(given, value, "right") - np.searchsorted(given, value, "left")) / len(given)
        span = self.greatest[column] - self.least[column]
        if abs(value) > self.largest[column]:
            span = max(span, abs(value))
        step = min(self.steps[column], _decimal_steps(np.array([[value]]))[0])
        return float(max(share, 2 * step / span))


def _running_sums(values: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros((1, values.shape[1])), np.cumsum(values, axis=0)])


def _decimal_steps(values: np.ndarray) -> np.ndarray:
    """For each column, the worth of the last decimal that it is written with: from 1 to 1e-6."""
    steps = np.full(values.shape[1], 1e-6)
    given = np.nan_to_num(values).clip(-1e15, 1e15)
    for decimals in range(5, -1, -1):
        steps[(np.abs(given - given.round(decimals)) < 1e-9).all(axis=0)] = 10.0**-decimals
    return steps


def _message(table: pd.DataFrame, found: list[int], labelled: dict[int, str]) -> str:
    def row_name(row: int) -> str:
        return f"{table.index.name} {table.index[row]}" if table.index.name in ("line", "row") else f"row {row}"

    def label(row: int) -> str:
        return f" ({labelled[row]!r})" if row in labelled else ""

    following = itertools.takewhile(labelled.__contains__, itertools.count(found[0] + 1))
    others = sorted({*found[1:], *itertools.islice(following, 5)})
    message = f"{row_name(found[0])} looks like a summary{label(found[0])}, not data: its numbers sum up other rows"
    if not others:
        return f"{message}. Remove it"
    listed = ", ".join(row_name(row) + label(row) for row in others[:3])
    more = ", ..." if len(others) > 3 else ""
    return f"{message}. Remove it and the others: {listed}{more}"
