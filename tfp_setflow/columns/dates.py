"""Reads dates and times as people write them, and writes new ones in the same way.

A text is matched against a few patterns whose groups name its parts. A time with a zone is moved to UTC.

Two things about a column are settled in training and must be kept for later tables: the order of day and month
(`day_first`), and the hundred years in which a year of two digits lies (`first_year_of`).
"""

import datetime
import re
import zoneinfo
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.schema import DAY_SECONDS

_OFFSET = r"(?P<sign>[-+\u2212])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?"
_ZONE_NAME = r"[a-z]+(?:/[-+\w]+)*"
# Z, +02, UTC+02:00, (GMT+2), CEST, Europe/Berlin; and an offset with a name, such as +02:00[Europe/Berlin].
_ZONE = (
    rf"\(?(?:(?:(?P<utc>utc|gmt|ut) ?)?{_OFFSET}\)?(?: ?\[[^]]*\]| \([^)]*\)| {_ZONE_NAME})?"
    rf"|(?P<zone_name>{_ZONE_NAME})\)?)"
)

_ABBREVIATIONS = {  # by their hours ahead of UTC
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    0: "Z UT UTC GMT WET",
    1: "CET WEST BST WAT MEZ",
    2: "CEST EET SAST CAT MESZ",
    3: "EEST MSK EAT",
    8: "HKT SGT AWST",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS_AHEAD = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}
_SHARED_ABBREVIATIONS = ("CST", "IST", "AST")  # Chicago or China; India, Ireland or Israel; Halifax or Arabia

YEAR_DAYS = 365.2425
USUAL_FIRST_YEAR = 1950
_PERIODS = (1.0, 7.0, YEAR_DAYS)  # in days
_TELLING_TEXTS = 1000  # different ones, from which a column's kind is inferred
_EPOCH = datetime.datetime(1970, 1, 1)
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH_NUMBERS = {name[:3].lower(): number for number, name in enumerate(_MONTHS, 1)}

_WEEKDAY = rf"(?:(?P<weekday>(?:{'|'.join(name[:3] for name in _WEEKDAYS)})[a-z]*)\.?,? +)?"
_MONTH = rf"(?P<month>(?:{'|'.join(_MONTH_NUMBERS)})[a-z]*)\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d+))?)?"
    rf"(?:\s?(?P<half>[ap])\.?m\b\.?)?(?:\s*{_ZONE})?"
)
_DAY_PATTERNS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    # Day and month may be either way round. 1.2.10 and 10-11-12 are more often codes than dates.
    rf"(?=\S*\d{{4}}|\d+/|\d\d\.\d\d\.)(?P<left>\d\d?)(?P<mark>[-/.])(?P<right>\d\d?)(?P=mark){_YEAR}",
    rf"(?P<day>\d\d?)\.?[ -]?{_MONTH}[ ,-]*{_YEAR}",
    rf"{_MONTH} (?P<day>\d\d?),? {_YEAR}",
)
_DATES = [re.compile(rf"{_WEEKDAY}{day}(?:(?:t|,? +){_CLOCK})?", re.IGNORECASE) for day in _DAY_PATTERNS]
_TIME_OF_DAY = re.compile(_CLOCK, re.IGNORECASE)

Parts = re.Match[str]  # a date or a time of day, with its parts by name


def are_dates(texts: np.ndarray) -> bool:
    """Whether most of the first thousand different texts are dates."""
    shown = pd.unique(texts[texts != ""])[:_TELLING_TEXTS]
    real = [date for date in _dates_among(shown) if _local_time(date, True) or _local_time(date, False)]
    return 2 * len(real) > len(shown)


def day_first(texts: np.ndarray, what: str, remembered: bool | None = None) -> bool | None:
    """The order of day and month that the texts show, else the `remembered` one. None if no text needs it."""
    either_way = [date for date in _dates_among(texts) if _is_either_way(date)]
    telling = [date for date in either_way if int(date["left"]) != int(date["right"])]
    if not telling:
        return remembered
    with_day_first = next((date.string for date in telling if int(date["left"]) > 12), None)
    with_month_first = next((date.string for date in telling if int(date["right"]) > 12), None)
    if with_day_first and with_month_first:
        raise ValueError(f"{what} mixes two orders of day and month: {with_day_first!r} and {with_month_first!r}")
    if with_day_first or with_month_first:
        return bool(with_day_first)
    if remembered is None and any(date["mark"] != "." for date in telling):  # Points go with the day first.
        raise ValueError(
            f"in {what}, {telling[0].string!r} may have the day or the month first: write dates as 2023-10-20"
        )
    return remembered is not False


def first_year_of(texts: np.ndarray) -> int:
    """The first of the hundred years in which this column's years of two digits lie, so that neighbours stay together.

    Years from 45 to 94 give 1920. It is a whole decade wherever one fits, and so tells little about any one row.
    """
    years = {date["year"] for date in _dates_among(texts)}
    in_full = [int(year) for year in years if len(year) == 4 and 1000 < int(year) < 2900]  # 9999 stands for "never".
    if in_full:
        return int(round(np.median(in_full) - 50, -1))
    usual = sorted(_full_year(year, USUAL_FIRST_YEAR) for year in years if len(year) == 2)
    if not usual:
        return USUAL_FIRST_YEAR
    # The years lie on a circle, which is cut at the usual place unless there is a far wider gap elsewhere.
    gaps = np.diff([*usual, usual[0] + 100])
    cut = len(usual) - 1 if 2 * gaps[-1] >= gaps.max() else int(gaps.argmax())
    latest = usual[cut]
    earliest = latest + int(gaps[cut]) - 100
    decade = int(round((earliest + latest) / 2 - 50, -1))
    return min(max(decade, latest - 99), earliest)


def parse(
    texts: np.ndarray,
    what: str,
    is_day_first: bool | None,
    locate: Callable[[int], str] = "row {}".format,
    first_year: int = USUAL_FIRST_YEAR,
) -> np.ndarray:
    """datetime64 in seconds, with NaT in gaps. A time with a zone is moved to UTC."""
    codes, distinct = pd.factorize(texts)
    seconds = np.array([_utc_seconds(_date(text), is_day_first, first_year) for text in distinct], float)[codes]
    _refuse_unread(texts, seconds, f"{what} must hold dates, such as 2023-10-20", locate)
    moments = np.nan_to_num(seconds).astype(np.int64).astype("datetime64[s]")
    return np.where(np.isnan(seconds), np.datetime64("NaT", "s"), moments)


def are_times(texts: np.ndarray) -> bool:
    """Whether the first thousand different texts are times of day, such as 14:30."""
    shown = pd.unique(texts[texts != ""])[:_TELLING_TEXTS]
    return len(shown) > 0 and not np.isnan(_seconds_of_day(shown)).any()


def parse_times(texts: np.ndarray, what: str, locate: Callable[[int], str]) -> np.ndarray:
    """Seconds since midnight, with NaN in gaps. A time with a zone is moved to UTC."""
    codes, distinct = pd.factorize(texts)
    seconds = _seconds_of_day(distinct)[codes]
    _refuse_unread(texts, seconds, f"{what} must hold times of day, such as 14:30", locate)
    return seconds


def periods_of(moments: np.ndarray) -> tuple[float, ...]:
    """The cycles that the moments are fine enough to show, and that they cover at least twice."""
    days = np.unique(moments[~np.isnat(moments)]).astype(np.int64) / DAY_SECONDS
    step = min(np.diff(days), default=np.inf)
    return tuple(period for period in _PERIODS if step < 0.9 * period <= 0.5 * np.ptp(days))


def written_like(
    moments: np.ndarray,
    examples: Sequence[str] | np.ndarray,
    is_day_first: bool | None,
    first_year: int = USUAL_FIRST_YEAR,
) -> np.ndarray:
    """Texts for datetime64 `moments` in UTC, spelled as the `examples` are; "" for NaT.

    Each takes its separators and its zone from the example that is nearest in time, and is rounded to the day or the
    minute if no example is finer. If the examples are times of day, so are the texts. `parse` or `parse_times` reads
    them back. Where no example's spelling would allow that, they are written as 2023-10-20 14:30:00.
    """
    moments = np.asarray(moments).astype("datetime64[s]")
    distinct = pd.unique(np.asarray(examples, object))
    written = _dates_among(distinct) or [date for date in map(_time_of_day, distinct) if date]
    readable = [date for date in written if not np.isnan(_utc_seconds(date, is_day_first, first_year))]
    step = min(map(_step_seconds, readable), default=1)
    finest = [date for date in readable if _step_seconds(date) == step]
    finest.sort(key=lambda date: _utc_seconds(date, is_day_first, first_year))
    example_seconds = np.array([_utc_seconds(date, is_day_first, first_year) for date in finest])
    midpoints = (example_seconds[:-1] + example_seconds[1:]) / 2
    unpadded = _unpadded_parts(finest)

    def text_of(moment: np.datetime64) -> str:
        seconds = (int(moment.astype(np.int64)) + step // 2) // step * step
        if finest:
            example = finest[np.searchsorted(midpoints, seconds)]
            text = _respelled(example, seconds, unpadded, is_day_first, first_year)
            if text is not None:
                return text
        return str(np.datetime64(seconds, "s")).removesuffix("T00:00:00").replace("T", " ")

    return np.array(["" if np.isnat(moment) else text_of(moment) for moment in moments], object)


def _date(text: str) -> Parts | None:
    text = text.strip()
    for pattern in _DATES:
        written = pattern.fullmatch(text)
        if written:
            return written
    return None


def _time_of_day(text: str) -> Parts | None:
    written = _TIME_OF_DAY.fullmatch(text.strip())
    if not written or int(written["hour"]) >= 24:  # Among durations and scores, 24:00 is no midnight.
        return None
    is_span = written["sign"] == "-" and not written["utc"] and not written["second"]  # such as 09:00-10:00
    return None if is_span else written


def _dates_among(texts: np.ndarray) -> list[Parts]:
    return [written for written in map(_date, pd.unique(texts)) if written]


def _is_either_way(written: Parts) -> bool:
    return "mark" in written.re.groupindex


def _full_year(year: str, first_year: int) -> int:
    return int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100


def _local_time(
    written: Parts, is_day_first: bool | None, first_year: int = USUAL_FIRST_YEAR
) -> datetime.datetime | None:
    """What its own clock showed, to the second. None if there is no such day or hour."""
    hour = int(written["hour"] or 0)
    if written["half"] and hour <= 12:
        hour = hour % 12 + 12 * (written["half"].lower() == "p")
    clock = 3600 * hour + 60 * int(written["minute"] or 0) + int(written["second"] or 0)
    if clock > DAY_SECONDS:
        return None
    if written.re is _TIME_OF_DAY:
        return _EPOCH + datetime.timedelta(seconds=clock)
    if _is_either_way(written):
        day, month = written.group("right", "left") if is_day_first is False else written.group("left", "right")
    else:
        day, month = written.group("day", "month")
    month_number = int(month) if month.isdecimal() else _MONTH_NUMBERS.get(month[:3].lower(), 0)
    try:
        midnight = datetime.datetime(_full_year(written["year"], first_year), month_number, int(day))
        return midnight + datetime.timedelta(seconds=clock)
    except (ValueError, OverflowError):
        return None


def _utc_seconds(written: Parts | None, is_day_first: bool | None, first_year: int = USUAL_FIRST_YEAR) -> float:
    """Since 1970, or since midnight for a time of day. NaN for what cannot be read."""
    if written is None:
        return np.nan
    local = _local_time(written, is_day_first, first_year)
    if local is None:
        return np.nan
    ahead = _seconds_ahead(written, local)
    if ahead is None:
        return np.nan
    seconds = (local - _EPOCH).total_seconds() - ahead
    return seconds % DAY_SECONDS if written.re is _TIME_OF_DAY else seconds


def _seconds_of_day(texts: Iterable[str]) -> np.ndarray:
    return np.array([_utc_seconds(_time_of_day(text), None) for text in texts], float)


def _refuse_unread(texts: np.ndarray, seconds: np.ndarray, demand: str, locate: Callable[[int], str]) -> None:
    unread = np.flatnonzero(np.isnan(seconds) & (texts != ""))
    if not len(unread):
        return
    text = str(texts[unread[0]])
    message = f"{demand}, but {locate(int(unread[0]))} has {text!r}"
    written = _date(text) or _time_of_day(text)
    if written and _seconds_ahead(written, _EPOCH) is None:
        cause = "stands for several zones" if _is_shared_zone(written) else "is not known"
        message += f", whose zone {cause}: write its offset, such as +02:00"
    raise ValueError(message)


def _step_seconds(written: Parts) -> int:
    if written["second"]:
        return 1
    return 60 if written["hour"] else DAY_SECONDS


def _unpadded_parts(examples: Sequence[Parts]) -> set[str]:
    """The parts that are written as 5 and not as 05. A day or a month that never shows it follows the other."""
    days = {"day", "month", "left", "right"}
    parts = [(name, date.groupdict().get(name) or "") for date in examples for name in (*days, "hour")]
    short = {name for name, text in parts if len(text) == 1}
    padded = {name for name, text in parts if len(text) == 2 and text.startswith("0")}
    if short & days:
        return short | (days - padded)
    return short


def _respelled(
    example: Parts, seconds: int, unpadded: set[str], is_day_first: bool | None, first_year: int
) -> str | None:
    """The `example` with its parts replaced by those of another moment. None if that would not read back."""
    try:
        local = _EPOCH + datetime.timedelta(seconds=seconds)
        ahead = 0
        for _ in range(2):  # A place's offset goes by its local time, which goes by the offset.
            ahead = _seconds_ahead(example, local + datetime.timedelta(seconds=ahead)) or 0
        local += datetime.timedelta(seconds=ahead)
    except OverflowError:
        return None
    parts = _parts_like(example, local, unpadded, is_day_first, first_year)
    text = example.string
    for name in sorted(parts, key=example.start, reverse=True):
        text = text[: example.start(name)] + parts[name] + text[example.end(name) :]
    if example.re is _TIME_OF_DAY:
        return text
    is_order_unknown = _is_either_way(example) and is_day_first is None and example["mark"] != "."
    if is_order_unknown and local.day != local.month:
        return None
    return text if _utc_seconds(_date(text), is_day_first, first_year) == seconds else None


def _parts_like(
    example: Parts, local: datetime.datetime, unpadded: set[str], is_day_first: bool | None, first_year: int
) -> dict[str, str]:
    """A text for each part that the `example` has."""
    present = {name: text for name, text in example.groupdict().items() if text}
    numbers = {
        "day": local.day,
        "month": local.month,
        "left": local.month if is_day_first is False else local.day,
        "right": local.day if is_day_first is False else local.month,
        "hour": (local.hour % 12 or 12) if "half" in present else local.hour,
        "minute": local.minute,
        "second": local.second,
    }
    parts = {name: str(number) if name in unpadded else f"{number:02}" for name, number in numbers.items()}
    is_short_year = len(present.get("year", "")) == 2 and first_year <= local.year < first_year + 100
    parts["year"] = f"{local.year % 100:02}" if is_short_year else f"{local.year:04}"
    parts["fraction"] = "0" * len(present.get("fraction", ""))
    names = {"weekday": _WEEKDAYS[local.weekday()], "month": _MONTHS[local.month - 1], "half": "AP"[local.hour // 12]}
    for part, name in names.items():
        if present.get(part, "").isalpha():
            parts[part] = _name_like(present[part], name)
    return {name: text for name, text in parts.items() if name in present}


def _name_like(example: str, name: str) -> str:
    """In full or in three letters, and in the same case."""
    name = name if example.title() in {*_MONTHS, *_WEEKDAYS} - {"May"} else name[:3]
    if example.isupper():
        return name.upper()
    return name.lower() if example.islower() else name


def _seconds_ahead(written: Parts, local: datetime.datetime) -> int | None:
    """How far its zone is ahead of UTC. That is 0 without a zone, and None for one that is not known."""
    if written["sign"]:
        seconds = 3600 * int(written["hours"]) + 60 * int(written["minutes"] or 0)
        if seconds > 14 * 3600:
            return None
        return seconds if written["sign"] == "+" else -seconds
    name = written["zone_name"] or "UTC"
    if "/" not in name:
        hours = _HOURS_AHEAD.get(name.upper())
        return None if hours is None else round(3600 * hours)
    try:
        offset = zoneinfo.ZoneInfo(name).utcoffset(local)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None
    return None if offset is None else round(offset.total_seconds())


def _is_shared_zone(written: Parts) -> bool:
    """Whether its zone is an abbreviation that several zones have."""
    return (written["zone_name"] or "").upper() in _SHARED_ABBREVIATIONS
