"""Keeps a spreadsheet from running text as a formula, in a way that reading undoes."""

import re

_SIGNS = "=+-@\uff1d\uff0b\uff0d\uff20"  # Spreadsheets in East Asia take the wide forms too.
_DIGITS = r"\d(?:[\d.,'\u2019 \u00a0\u202f]*)"
# Signs alone, and numbers: -1.5e3, -0,5, -$5 and +12%. They hold no operation and no name.
_HARMLESS = re.compile(rf"[-+]+|[-+](?:inf|nan|[$€£¥]? ?[.,]?{_DIGITS}(?:e[-+]?\d+)?[%$€£¥°]?)", re.IGNORECASE)


def guarded(text: str) -> str:
    """With an apostrophe before what would run. Text that looks guarded gets another, so that it reads back too."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str) -> str:
    """The inverse of `guarded`. Other apostrophes stay, as in 't Hooft."""
    return text[1:] if text.startswith("'") and _needs_guard(text) else text


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'").strip()
    return bare.startswith(tuple(_SIGNS)) and not _HARMLESS.fullmatch(bare)
