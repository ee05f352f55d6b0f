"""A schema's columns as a model's numbers, and back. These run alike in Python and in a served graph."""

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
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.spelling import digests_in_graph

_FEW_LEVELS, _CALENDAR_LEVELS = 10, (12 * 31, 12 * 5 * 7)
_GAP = f"(?i) *({'|'.join(map(re.escape, numerals.GAPS))}) *"
_ISO_DATE = r"\d{4}-(0[1-9]|1[0-2])-\d\d([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?Z?)?"


def encode_features(schema: Schema, numbers: tf.Tensor | np.ndarray, texts: tf.Tensor | np.ndarray) -> tf.Tensor:
    """What `read_features` returns, as float64 [rows, size].

    Numbers pass through, a category is one-hot, and a date is a count of days and its phases. What is unknown is NaN,
    which a model reads as the mean. A column that had gaps in training also says where they are. Last come the codes
    of `code_levels`, each a level's number, or one past the last for an unknown level.
    """
    numbers, strings = tf.convert_to_tensor(numbers, tf.float64), tf.convert_to_tensor(texts, tf.string)
    numbers = without_codes(schema.numeric_features, numbers)
    gappy = np.flatnonzero([column.has_gaps for column in schema.numeric_features])
    parts = [numbers, tf.cast(tf.math.is_nan(tf.gather(numbers, gappy, axis=1)), tf.float64)]
    codes = []
    for column, own in zip(schema.text_features, tf.unstack(strings, len(schema.text_features), 1), strict=True):
        if not column.is_listed:
            parts.append(_date(column, own))
            codes += _calendar_days(parts[-1][:, 0]) if column.is_coded else []
        elif column.is_coded:
            codes.append(position(own, _levels(column)))
        else:
            parts.append(_one_hot(column, own))
    return tf.concat(parts + [tf.cast(each, tf.float64)[:, None] for each in codes], 1)


def without_codes(columns: Sequence[Column], values: tf.Tensor) -> tf.Tensor:
    """Float64 [rows, columns], with NaN in the place of each far code such as -999."""
    for code in sorted({code for column in columns for code in column.codes}):
        has_it = [code in column.codes for column in columns]
        values = tf.where((values == np.float64(code)) & has_it, np.float64(np.nan), values)
    return values


def code_levels(schema: Schema) -> list[int]:
    coded = (column for column in schema.text_features if column.is_coded)
    return [count for column in coded for count in ([len(_levels(column))] if column.is_listed else _CALENDAR_LEVELS)]


def position(texts: tf.Tensor, known: Sequence[str]) -> tf.Tensor:
    """Of each of a vector's texts among the `known` ones, or their number. It takes time in step with both lengths."""
    return tf.minimum(
        tf.unique(tf.concat([tf.constant(list(known), tf.string), texts], 0)).idx[len(known) :], len(known)
    )


def on_grids(schema: Schema, values: tf.Tensor, closed: Container[int] = ()) -> tf.Tensor:
    """Float64 [..., D], rounded. The `closed` columns and those of few levels, such as yes and no, get no new ones."""
    columns = tf.unstack(values, len(schema.columns), -1)
    for index, grid in ((index, column.grid) for index, column in enumerate(schema.columns) if column.grid):
        column, digits = columns[index], 10.0 ** (5 - math.floor(math.log10(grid.step)))
        if index in closed or grid.greatest - grid.least < _FEW_LEVELS * grid.step:
            column = tf.clip_by_value(column, np.float64(grid.least), np.float64(grid.greatest))
        nearest = np.float64(grid.least) + np.float64(grid.step) * tf.round((column - grid.least) / grid.step)
        # 0.3, not 0.30000000000000004. A graph would turn a plain division into an inexact product.
        rounded = tf.math.divide_no_nan(tf.round(nearest * digits), digits) if digits >= 1 else nearest
        columns[index] = tf.where(rounded == 0, np.float64(0), rounded)  # and not -0
    return tf.stack(columns, -1)


def listed_spelling(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """As `known_spelling`, but a boolean may also be spelled by any other pair of words for false and true."""
    spelled = known_spelling(dataclasses.replace(column, categories=column.spellings), texts)
    places = position(spelled, column.spellings)
    listed = tf.gather([*column.categories, ""], places % max(len(column.categories), 1))
    return tf.where(places < len(column.spellings), listed, spelled)


def known_spelling(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """Each of a vector's texts as `column.categories` has it, if it does. This matches as `Column.places` does."""
    spellings = {"": "", **spelling.spellings_of(column.categories)}
    alphabet = set("".join(spellings) + "0., ")
    table = {code: plain for code, plain in _folded_characters().items() if column.hidden or set(plain) <= alphabet}
    codes = tf.strings.unicode_decode(texts, "UTF-8")
    at = tf.minimum(tf.searchsorted(tf.constant(list(table)), codes.values), len(table) - 1)
    unchanged = tf.strings.unicode_encode(codes.values[:, None], "UTF-8")
    characters = tf.where(tf.gather(list(table), at) == codes.values, tf.gather(list(table.values()), at), unchanged)
    words = tf.strings.strip(
        tf.strings.regex_replace(tf.strings.reduce_join(codes.with_values(characters), 1), " +", " ")
    )
    is_blank = (words == "") & ~tf.strings.regex_full_match(texts, "(?s).*[_\uff3f].*")
    keys = tf.where((words == "") & ~is_blank, texts, tf.strings.regex_replace(words, spelling.WHOLE_CODE, r"\1"))
    keys = tf.strings.strip(keys)
    at = position(keys, list(spellings))
    found = tf.where(at < len(spellings), tf.gather([*spellings.values(), ""], at), texts)

    def where_known(candidates: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
        return tf.where(position(candidates, (*column.categories, "")) <= len(column.categories), candidates, others)

    if column.hidden:
        found = where_known(found, where_known(digests_in_graph(keys, column.salt, is_exact=False), texts))
        found = where_known(digests_in_graph(texts, column.salt, is_exact=True), found)
    return where_known(texts, found)


@functools.cache
def _folded_characters() -> dict[int, str]:
    """TensorFlow has no Unicode normalisation, so a graph carries the part of this table that it needs."""
    characters = map(chr, range(sys.maxunicode + 1))
    unplain = (c for c in characters if c == "_" or c.isspace() or c.casefold() != unicodedata.normalize("NFKD", c))
    return {ord(each): spelling.folded_character(each) for each in unplain}


def _levels(column: Column) -> list[str]:
    return [*column.categories, *[""] * column.has_gaps]


def _one_hot(column: Column, texts: tf.Tensor) -> tf.Tensor:
    matches = tf.equal(texts[:, None], _levels(column))
    return tf.where(tf.reduce_any(matches, 1, keepdims=True), tf.cast(matches, tf.float64), np.nan)


def read_texts(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """A served request's cells of a table as `Scales` takes them: a category's place, or seconds; NaN for ""."""
    if not column.is_listed:
        return _seconds(column, texts)
    texts = listed_spelling(column, texts)
    places = position(texts, column.categories)
    is_gap = (places == len(column.categories)) & tf.strings.regex_full_match(texts, _GAP)
    return tf.where(is_gap, np.float64(np.nan), tf.cast(places, tf.float64))


def write_texts(column: Column, values: tf.Tensor) -> tf.Tensor:
    """The reverse of `read_texts`."""
    is_gap = tf.math.is_nan(values)
    whole = tf.cast(tf.round(tf.where(is_gap, np.float64(0), values)), tf.int64)
    if column.is_listed:
        return tf.where(is_gap, "", tf.gather([*column.names, ""], tf.minimum(whole, len(column.categories))))
    days, rest = whole // 86_400, whole % 86_400
    months = _months(days)
    parts = (
        1970 + months // 12,
        months % 12 + 1,
        days - _first_day(1970, months + 1) + 1,
        rest // 3600,
        rest // 60 % 60,
        rest % 60,
    )
    digits = [tf.strings.as_string(part, width=2 if at else 4, fill="0") for at, part in enumerate(parts)]
    day, clock = tf.strings.join(digits[:3], "-"), tf.strings.join(digits[3:], ":")
    return tf.where(is_gap, "", clock if column.kind == "time" else day if column.is_daily else day + " " + clock)


def _date(column: Column, texts: tf.Tensor) -> tf.Tensor:
    time = _seconds(column, texts) / 86_400
    phases = [wave(time * (2 * np.pi / period)) for period in column.periods for wave in (tf.sin, tf.cos)]
    return tf.stack([time, *phases, *[tf.cast(texts == "", tf.float64)] * column.has_gaps], 1)


def _calendar_days(time: tf.Tensor) -> list[tf.Tensor]:
    """The two ways in which holidays recur: as 25 December does, and as the fourth Thursday of November."""
    is_gap = tf.math.is_nan(time)
    days = tf.cast(tf.floor(tf.where(is_gap, np.float64(0), time)), tf.int64)
    month, day = (months := _months(days)) % 12, days - _first_day(1970, months + 1)
    codes = month * 31 + day, (month * 5 + day // 7) * 7 + days % 7
    return [tf.where(is_gap, np.int64(count), own) for count, own in zip(_CALENDAR_LEVELS, codes, strict=True)]


def _months(days: tf.Tensor) -> tf.Tensor:
    """Both counted from 1970."""
    months = (days * 4800 - 24_000) // 146_097  # this month's number, or one less
    return months + tf.cast(days >= _first_day(1970, months + 2), tf.int64)


def _seconds(column: Column, texts: tf.Tensor) -> tf.Tensor:
    is_gap, dated = texts == "", "1970-01-01 " + texts if column.kind == "time" else texts
    is_iso = tf.strings.regex_full_match(dated, _ISO_DATE)
    digits = tf.strings.regex_replace(tf.where(is_iso, dated, "1970-01-01"), r"\D", "") + "000000"
    year, month, day, hour, minute, second = (
        tf.strings.to_number(tf.strings.substr(digits, start, 2 if start else 4), tf.int64)
        for start in (0, 4, 6, 8, 10, 12)
    )
    days = _first_day(year, month) + day - 1
    wrong = texts[~is_gap & ~(is_iso & (day > 0) & (days < _first_day(year, month + 1)))][:1]
    needed = "times of day, such as 14:30" if column.kind == "time" else "dates, such as 2023-10-20"
    message = f"column {column.name!r} must hold {needed}, but has ".replace("{}", "{ }")
    seconds = checked(((days * 24 + hour) * 60 + minute) * 60 + second, tf.size(wrong) == 0, message + "{}", wrong)
    return tf.where(is_gap, np.float64(np.nan), tf.cast(seconds, tf.float64))


def _first_day(year: tf.Tensor | int, month: tf.Tensor) -> tf.Tensor:
    """Of a month, counted from 1970. With years that start in March, a leap day comes last."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468
