"""How far a time is ahead of UTC, from the zone that is written after it."""

import datetime
import re
import zoneinfo

_OFFSET = r"(?P<sign>[-+\u2212])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?"
_NAME = r"[a-z]+(?:/[-+\w]+)*"
# Z, +02, UTC+02:00, (GMT+2), CEST, Europe/Berlin; and an offset with a name, such as +02:00[Europe/Berlin].
ZONE = rf"\(?(?:(?:(?P<utc>utc|gmt|ut) ?)?{_OFFSET}\)?(?: ?\[[^]]*\]| \([^)]*\)| {_NAME})?|(?P<zone_name>{_NAME})\)?)"

_ABBREVIATIONS = {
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
_HOURS = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}
_SHARED_ABBREVIATIONS = ("CST", "IST", "AST")  # Chicago or China; India, Ireland or Israel; Halifax or Arabia


def seconds_ahead(written: re.Match[str], local: datetime.datetime) -> int | None:
    """For a match of a pattern that holds `ZONE`. It is 0 without a zone, and None for one that is not known."""
    if written["sign"]:
        seconds = 3600 * int(written["hours"]) + 60 * int(written["minutes"] or 0)
        if seconds > 14 * 3600:
            return None
        return seconds if written["sign"] == "+" else -seconds
    name = written["zone_name"] or "UTC"
    if "/" not in name:
        hours = _HOURS.get(name.upper())
        return None if hours is None else round(3600 * hours)
    try:
        offset = zoneinfo.ZoneInfo(name).utcoffset(local)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None
    return None if offset is None else round(offset.total_seconds())


def is_shared(written: re.Match[str]) -> bool:
    """Whether its zone is an abbreviation that several zones have."""
    return (written["zone_name"] or "").upper() in _SHARED_ABBREVIATIONS
