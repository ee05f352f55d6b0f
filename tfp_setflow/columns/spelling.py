"""Which texts are two spellings of one name or of one category.

A text's folded form has no case, no odd spacing and no compatibility characters, so "Flow_Rate" and "flow rate" fold
alike. A digest is a keyed hash of a text, by which a model recognises a rare category that it must not store.
"""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import tensorflow as tf

# A code that has been through a column of floats. Three zeros are left alone, since they may be thousands.
WHOLE_CODE = r"^(-?[0-9]+)[.,](00?|0000+)$"
TRUTHS = ("false", "true", "no", "yes", "n", "y", "f", "t", "0", "1")  # in pairs of false and true
TRUE_WORDS = TRUTHS[1::2]
_RARE_SPELLING = 0.1  # of the rows that have the usual one
_DOMINANT = 0.9  # of all rows
_DIGEST_BUCKETS = 2**63 - 1
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def folded_character(character: str) -> str:
    """Without case or compatibility forms, and with a space for any gap between words."""
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(" " if part.isspace() or part == "_" else part for part in plain)


def folded(text: str) -> str:
    """What two spellings have in common. `encoding.known_spelling` does the same in a served graph."""
    plain = text.lower().replace("_", " ") if text.isascii() else "".join(map(folded_character, text))
    return re.sub(WHOLE_CODE, r"\1", " ".join(plain.split())) or text.strip()


def spellings_of(known: Iterable[str]) -> dict[str, str]:
    """Each known text by its folded form, unless another shares that: "aa" is neither "AA" nor "Aa"."""
    return {key: texts[0] for key, texts in _by_folded_form(known).items() if len(texts) == 1}


def _by_folded_form(texts: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault(folded(text), []).append(text)
    return groups


def respelled(texts: Sequence[str] | np.ndarray, known: Iterable[str]) -> np.ndarray:
    """Each text in its `known` spelling, if it has one. A blank one becomes ""."""
    known = list(known)
    spellings = {"": "", **spellings_of(known)}
    chosen = {text: spellings.get(folded(text), text) for text in set(texts)}
    chosen |= {text: text for text in known}
    return np.array([chosen[text] for text in texts], object)


def tidied(name: str) -> str:
    """Without the differences that no one can see, such as a no-break space. It keeps its case."""
    return " ".join(unicodedata.normalize("NFC", name).translate(_INVISIBLE).split())


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """The spelling that each text counts as. The `counts` come with the commonest first."""
    total = sum(counts.values())
    usual = {text: text for text in counts}
    for texts in _by_folded_form(counts).values():
        if len(texts) > 1 and _are_one(texts, [counts[text] for text in texts], total):
            usual |= dict.fromkeys(texts, texts[0])
    return usual


def _are_one(texts: list[str], counts: list[int], total: int) -> bool:
    """Whether texts that fold alike are one category, as North and NORTH are. The genotypes AA, Aa and aa are not."""
    letters = {"".join(filter(str.isalpha, unicodedata.normalize("NFKC", text))) for text in texts}
    if len(letters) == 1:
        return True
    is_word = len(set(min(letters).lower())) > 2
    if is_word and all(text in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in texts):
        return True
    is_all_there_is = sum(counts) > _DOMINANT * total  # Case is then what the column tells.
    return not is_all_there_is and counts[1] <= _RARE_SPELLING * counts[0] + 1


def unified(texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """Each text in its usual spelling. A blank one becomes ""."""
    counts = collections.Counter(text for text in texts if text.strip())
    usual = usual_spellings(dict(counts.most_common()))
    return np.array([usual.get(text, "") for text in texts], object)


def digests_in_graph(texts: "tf.Tensor | np.ndarray", salt: int, is_exact: bool) -> "tf.Tensor":
    """A string tensor of SipHash digests. Those of exact texts and those of folded ones have different keys."""
    import tensorflow as tf  # Only a fitted model has digests, so reading a table does not wait for this.

    numbers = tf.strings.to_hash_bucket_strong(texts, _DIGEST_BUCKETS, key=[salt, int(is_exact)])
    return tf.strings.join(["#", tf.strings.as_string(numbers)])


def digests(texts: Sequence[str] | np.ndarray, salt: int, is_exact: bool) -> list[str]:
    if not len(texts):
        return []
    encoded = np.array([text.encode(errors="replace") for text in texts], object)
    return [digest.decode() for digest in digests_in_graph(encoded, salt, is_exact).numpy()]
