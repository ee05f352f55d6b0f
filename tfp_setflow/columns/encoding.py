"""A schema's columns as a model's numbers, and back, in TensorFlow, so alike in Python and in a served graph.

`encode_features` makes a regressor's inputs. `read_texts` and `write_texts` translate the categories and the dates of
a served table. A graph cannot call Python, so this file has its own matching of spellings and its own calendar.
"""

import dataclasses
import functools
import math
import re
import sys
import unicodedata
from collections.abc import Container, Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns import numerals, spelling
from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.schema import DAY_SECONDS, Column, Schema

_FEW_LEVELS = 10  # A grid with fewer steps, as that of a rating has, gets no new values.
_DAYS_OF_MONTHS = 12 * 31  # such as 25 December
_WEEKDAYS_OF_MONTHS = 12 * 5 * 7  # such as the fourth Thursday of November
_GAP = f"(?i) *({'|'.join(map(re.escape, numerals.GAPS))}) *"
_ISO_DATE = r"\d{4}-(0[1-9]|1[0-2])-\d\d([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?Z?)?"


def encode_features(schema: Schema, numbers: tf.Tensor | np.ndarray, texts: tf.Tensor | np.ndarray) -> tf.Tensor:
    """A regressor's numeric and text features as float64 [rows, size].

    Numbers pass through, a category is one-hot, and a date is a count of days and its phases. What is unknown is NaN,
    which a model reads as the mean. A column that had gaps in training also says where they are. Last come the codes
    of `code_levels`, each a level's number, or one past the last for an unknown level.
    """
    numbers = without_codes(schema.numeric_features, tf.convert_to_tensor(numbers, tf.float64))
    with_gaps = np.flatnonzero([column.has_gaps for column in schema.numeric_features])
    is_gap = tf.math.is_nan(tf.gather(numbers, with_gaps, axis=1))
    parts = [numbers, tf.cast(is_gap, tf.float64)]
    codes = []
    text_columns = tf.unstack(tf.convert_to_tensor(texts, tf.string), len(schema.text_features), 1)
    for column, cells in zip(schema.text_features, text_columns, strict=True):
        if not column.is_listed:
            days = _seconds(column, cells) / DAY_SECONDS
            parts.append(_date_features(column, days, is_gap=cells == ""))
            if column.is_coded:
                codes += _calendar_codes(days)
        elif column.is_coded:
            codes.append(_index_among(cells, _levels(column)))
        else:
            parts.append(_one_hot(column, cells))
    parts += [tf.cast(code, tf.float64)[:, None] for code in codes]
    return tf.concat(parts, 1)


def without_codes(columns: Sequence[Column], values: tf.Tensor) -> tf.Tensor:
    """Float64 [rows, columns], with NaN in the place of each far code such as -999."""
    for code in sorted({code for column in columns for code in column.codes}):
        has_code = [code in column.codes for column in columns]
        values = tf.where((values == np.float64(code)) & has_code, np.float64(np.nan), values)
    return values


def code_levels(schema: Schema) -> list[int]:
    """How many levels each of the codes at the end of `encode_features` has."""
    counts = []
    for column in schema.text_features:
        if column.is_coded:
            counts += [len(_levels(column))] if column.is_listed else [_DAYS_OF_MONTHS, _WEEKDAYS_OF_MONTHS]
    return counts


def _levels(column: Column) -> tuple[str, ...]:
    return (*column.categories, "") if column.has_gaps else column.categories


def _one_hot(column: Column, texts: tf.Tensor) -> tf.Tensor:
    matches = tf.equal(texts[:, None], list(_levels(column)))
    return tf.where(tf.reduce_any(matches, 1, keepdims=True), tf.cast(matches, tf.float64), np.nan)


def _date_features(column: Column, days: tf.Tensor, is_gap: tf.Tensor) -> tf.Tensor:
    features = [days]
    for period in column.periods:
        angle = days * (2 * np.pi / period)
        features += [tf.sin(angle), tf.cos(angle)]
    if column.has_gaps:
        features.append(tf.cast(is_gap, tf.float64))
    return tf.stack(features, 1)


def _calendar_codes(days: tf.Tensor) -> list[tf.Tensor]:
    """The two ways in which holidays recur: as 25 December does, and as the fourth Thursday of November."""
    is_gap = tf.math.is_nan(days)
    whole_days = tf.cast(tf.floor(tf.where(is_gap, np.float64(0), days)), tf.int64)
    months, day = _month_and_day(whole_days)
    month = months % 12
    day_code = month * 31 + day
    weekday_code = (month * 5 + day // 7) * 7 + whole_days % 7
    return [
        tf.where(is_gap, np.int64(_DAYS_OF_MONTHS), day_code),
        tf.where(is_gap, np.int64(_WEEKDAYS_OF_MONTHS), weekday_code),
    ]


def on_grids(schema: Schema, values: tf.Tensor, closed: Container[int] = ()) -> tf.Tensor:
    """Float64 [..., D], rounded. The `closed` columns and those of few levels, such as yes and no, get no new ones."""
    columns = tf.unstack(values, len(schema.columns), -1)
    for index, column in enumerate(schema.columns):
        if column.grid:
            columns[index] = _on_grid(columns[index], column.grid, is_closed=index in closed)
    return tf.stack(columns, -1)


def _on_grid(values: tf.Tensor, grid: Grid, is_closed: bool) -> tf.Tensor:
    if is_closed or grid.greatest - grid.least < _FEW_LEVELS * grid.step:
        values = tf.clip_by_value(values, np.float64(grid.least), np.float64(grid.greatest))
    nearest = np.float64(grid.least) + np.float64(grid.step) * tf.round((values - grid.least) / grid.step)
    # 0.3, not 0.30000000000000004. A graph would turn a plain division into an inexact product.
    rounding = 10.0 ** (5 - math.floor(math.log10(grid.step)))
    if rounding >= 1:
        nearest = tf.math.divide_no_nan(tf.round(nearest * rounding), rounding)
    return tf.where(nearest == 0, np.float64(0), nearest)  # and not -0


def read_texts(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """A served request's cells of a table as `Scales` takes them: a category's index, or seconds; NaN for ""."""
    if not column.is_listed:
        return _seconds(column, texts)
    texts = listed_spelling(column, texts)
    indices = _index_among(texts, column.categories)
    is_gap = (indices == len(column.categories)) & tf.strings.regex_full_match(texts, _GAP)
    return tf.where(is_gap, np.float64(np.nan), tf.cast(indices, tf.float64))


def write_texts(column: Column, values: tf.Tensor) -> tf.Tensor:
    """The reverse of `read_texts`."""
    is_gap = tf.math.is_nan(values)
    whole = tf.cast(tf.round(tf.where(is_gap, np.float64(0), values)), tf.int64)
    if column.is_listed:
        texts = tf.gather([*column.names, ""], tf.minimum(whole, len(column.categories)))
    elif column.kind == "time":
        texts = _clock_text(whole)
    elif column.is_daily:
        texts = _day_text(whole)
    else:
        texts = _day_text(whole) + " " + _clock_text(whole)
    return tf.where(is_gap, "", texts)


def listed_spelling(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """As `known_spelling`, but a boolean may also be spelled by any other pair of words for false and true."""
    spelled = known_spelling(dataclasses.replace(column, categories=column.spellings), texts)
    indices = _index_among(spelled, column.spellings)
    listed = tf.gather([*column.categories, ""], indices % max(len(column.categories), 1))
    return tf.where(indices < len(column.spellings), listed, spelled)


def known_spelling(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """Each of a vector's texts as `column.categories` has it, if it does.

    This is `Column.places` for a graph. That method's docstring gives the rules, and says why there are two.
    """
    spellings = {"": "", **spelling.spellings_of(column.categories)}
    # A hidden category may have any characters.
    alphabet = None if column.hidden else set("".join(spellings) + "0., ")
    keys = _folded(texts, alphabet)
    indices = _index_among(keys, list(spellings))
    found = tf.where(indices < len(spellings), tf.gather([*spellings.values(), ""], indices), texts)

    def if_known(candidates: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
        known = (*column.categories, "")
        return tf.where(_index_among(candidates, known) < len(known), candidates, otherwise)

    if column.hidden:
        folded_digests = spelling.digests_in_graph(keys, column.salt, is_exact=False)
        exact_digests = spelling.digests_in_graph(texts, column.salt, is_exact=True)
        found = if_known(found, if_known(folded_digests, texts))
        found = if_known(exact_digests, found)
    return if_known(texts, found)


def _folded(texts: tf.Tensor, alphabet: set[str] | None) -> tf.Tensor:
    """As `spelling.folded`. With an `alphabet`, only the characters that fold into it are replaced."""
    table = {code: plain for code, plain in _folded_characters().items() if alphabet is None or set(plain) <= alphabet}
    codes = tf.strings.unicode_decode(texts, "UTF-8")
    entry = tf.minimum(tf.searchsorted(tf.constant(list(table)), codes.values), len(table) - 1)
    is_in_table = tf.gather(list(table), entry) == codes.values
    unchanged = tf.strings.unicode_encode(codes.values[:, None], "UTF-8")
    characters = tf.where(is_in_table, tf.gather(list(table.values()), entry), unchanged)

    joined = tf.strings.reduce_join(codes.with_values(characters), 1)
    words = tf.strings.strip(tf.strings.regex_replace(joined, " +", " "))
    is_underscores = (words == "") & tf.strings.regex_full_match(texts, "(?s).*[_\uff3f].*")
    plain_codes = tf.strings.regex_replace(words, spelling.WHOLE_CODE, r"\1")
    return tf.strings.strip(tf.where(is_underscores, texts, plain_codes))


@functools.cache
def _folded_characters() -> dict[int, str]:
    """TensorFlow has no Unicode normalisation, so a graph carries the part of this table that it needs."""

    def is_changed(character: str) -> bool:
        is_space = character == "_" or character.isspace()
        return is_space or character.casefold() != unicodedata.normalize("NFKD", character)

    changed = filter(is_changed, map(chr, range(sys.maxunicode + 1)))
    return {ord(character): spelling.folded_character(character) for character in changed}


def _index_among(texts: tf.Tensor, known: Sequence[str]) -> tf.Tensor:
    """Of each of a vector's texts among the `known` ones, or their number. It takes time in step with both lengths."""
    together = tf.concat([tf.constant(list(known), tf.string), texts], 0)
    return tf.minimum(tf.unique(together).idx[len(known) :], len(known))


def _seconds(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """Float64, from ISO dates or from times of day, with NaN for "". Any other text is an error."""
    is_gap = texts == ""
    dated = "1970-01-01 " + texts if column.kind == "time" else texts
    is_iso = tf.strings.regex_full_match(dated, _ISO_DATE)
    digits = tf.strings.regex_replace(tf.where(is_iso, dated, "1970-01-01"), r"\D", "") + "000000"  # YYYYMMDDhhmmss

    def number(start: int, length: int = 2) -> tf.Tensor:
        return tf.strings.to_number(tf.strings.substr(digits, start, length), tf.int64)

    year = number(0, length=4)
    month, day, hour, minute, second = map(number, (4, 6, 8, 10, 12))
    days = _first_day(year, month) + day - 1
    seconds = ((days * 24 + hour) * 60 + minute) * 60 + second

    is_valid = is_iso & (day > 0) & (days < _first_day(year, month + 1))
    wrong = texts[~is_gap & ~is_valid][:1]
    needed = "times of day, such as 14:30" if column.kind == "time" else "dates, such as 2023-10-20"
    message = f"column {column.name!r} must hold {needed}, but has ".replace("{}", "{ }")
    seconds = checked(seconds, tf.size(wrong) == 0, message + "{}", wrong)
    return tf.where(is_gap, np.float64(np.nan), tf.cast(seconds, tf.float64))


def _day_text(seconds: tf.Tensor) -> tf.Tensor:
    months, day = _month_and_day(seconds // DAY_SECONDS)
    return tf.strings.join([_digits(1970 + months // 12, width=4), _digits(months % 12 + 1), _digits(day + 1)], "-")


def _clock_text(seconds: tf.Tensor) -> tf.Tensor:
    of_day = seconds % DAY_SECONDS
    return tf.strings.join([_digits(of_day // 3600), _digits(of_day // 60 % 60), _digits(of_day % 60)], ":")


def _digits(numbers: tf.Tensor, width: int = 2) -> tf.Tensor:
    return tf.strings.as_string(numbers, width=width, fill="0")


def _month_and_day(days: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For days since 1970: the whole months since then, and the days since the first of the month."""
    # 400 years have 4800 months and 146,097 days. This gives the right month, or the one before.
    months = (days * 4800 - 24_000) // 146_097
    months += tf.cast(days >= _first_day(1970, months + 2), tf.int64)
    return months, days - _first_day(1970, months + 1)


def _first_day(year: tf.Tensor | int, month: tf.Tensor) -> tf.Tensor:
    """Of a month, in days since 1970. The `month` counts from 1, and may run past 12."""
    # With years that start in March, a leap day comes last.
    march_year = year + (month - 3) // 12
    months_since_march = (month - 3) % 12
    leap_days = march_year // 4 - march_year // 100 + march_year // 400
    days_since_march = (153 * months_since_march + 2) // 5
    return 365 * march_year + leap_days + days_since_march - 719_468
