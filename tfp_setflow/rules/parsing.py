"""Reads a rule's text. It is matched against a few patterns, and never executed."""

import math
import re

import numpy as np

from tfp_setflow.columns import dates
from tfp_setflow.rules.base import PLAIN_NAME, Rule
from tfp_setflow.rules.formulas import Formula, Logarithm, Product, Sum, Term
from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.rules.orders import Limit, Order
from tfp_setflow.rules.sequences import MONTHS_IN, SECONDS_IN, Constant, Counter, Monotone, Steps, Unique

_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<quoted>"(?:[^"]|"")+")
        | (?P<date>[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}(?:[T ][0-9]{{2}}:[0-9]{{2}}(?::[0-9]{{2}})?)?)
        | (?P<time>[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}})?)
        | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
        | (?P<word>{PLAIN_NAME})
        | (?P<sign><=|>=|==|~=|[-+*/^()<>=])
    )""",
    re.VERBOSE,
)
_EXAMPLES = (
    "day <= futime; total = a + b; bill = hours * wage; code fixes name; day is unique; visit counts from 1; "
    'year steps by 1; age never falls along visit. Put a name with other characters in double quotes: "net pay"'
)


def parse_rule(text: str) -> Rule:
    """The rule whose `str` this is, or that it is another spelling of."""
    if not isinstance(text, str):
        raise ValueError(f"a rule must be a text such as 'day <= futime', not {text!r}")
    try:
        tokens = _Tokens(text)
        rule = _rule(tokens)
        tokens.require_end()
        if len(set(rule.names)) < len(rule.names):
            raise ValueError("it names one column twice")
    except ValueError as error:
        raise ValueError(f"cannot read the rule {text!r}: {error}. Rules are such as {_EXAMPLES}") from None
    return rule


class _Tokens:
    """The parts of a text that have not been read yet, each with the name of the group of `_TOKEN` that it matches."""

    def __init__(self, text: str) -> None:
        self._left: list[tuple[str, str]] = []
        text = text.strip()
        at = 0
        while at < len(text):
            match = _TOKEN.match(text, at)
            if not (match and match.lastgroup):
                raise ValueError(f"it has {text[at:].lstrip()[0]!r} outside double quotes")
            self._left.append((match.lastgroup, match[match.lastgroup]))
            at = match.end()

    @property
    def next_kind(self) -> str:
        return self._left[0][0] if self._left else "end"

    @property
    def is_at_number(self) -> bool:
        """It may be a negative one."""
        first = 1 if self._left[:1] == [("sign", "-")] else 0
        return [kind for kind, _ in self._left[first : first + 1]] == ["number"]

    def skip(self, phrase: str) -> bool:
        """Reads these words or signs if they come next, and says whether they did."""
        words = phrase.split()
        if [text.lower() for _, text in self._left[: len(words)]] != words:
            return False
        del self._left[: len(words)]
        return True

    def any_of(self, *phrases: str) -> str | None:
        return next((phrase for phrase in phrases if self.skip(phrase)), None)

    def take(self, what: str, *kinds: str) -> str:
        if self.next_kind not in kinds:
            raise self.lacking(what)
        return self._left.pop(0)[1]

    def name(self) -> str:
        text = self.take("a column's name", "word", "quoted")
        return text[1:-1].replace('""', '"') if text[0] == '"' else text

    def number(self) -> float:
        sign = -1 if self.skip("-") else 1
        number = float(self.take("a number", "number"))
        if math.isinf(number):
            raise ValueError("it has a number that is too large")
        return sign * number

    def whole_number(self) -> int:
        number = self.number()
        if number % 1:
            raise ValueError(f"it needs a whole number where it has {number:g}")
        return int(number)

    def require_end(self) -> None:
        if self._left:
            raise self.lacking("to end")

    def lacking(self, what: str) -> ValueError:
        return ValueError(f"it needs {what} {f'where it has {self._left[0][1]!r}' if self._left else 'at its end'}")


def _rule(tokens: _Tokens) -> Rule:
    name = tokens.name()
    if tokens.skip("is unique"):
        return Unique(name)
    if tokens.skip("is constant"):
        return Constant(name)
    if tokens.skip("counts from"):
        return Counter(name, tokens.whole_number())
    if tokens.skip("steps by"):
        return _steps(name, tokens)
    if tokens.skip("never falls along"):
        return Monotone(name, tokens.name())
    if tokens.skip("never rises along"):
        return Monotone(name, tokens.name(), never_rises=True)
    if tokens.skip("fixes the gaps of"):
        return Lookup(name, tokens.name(), is_of_gaps=True)
    if tokens.skip("fixes"):
        return Lookup(name, tokens.name())
    sign = tokens.any_of("=", "==", "~=", "<=", "<", ">=", ">")
    if sign is None:
        raise tokens.lacking("a sign or the words of a rule")
    return _comparison(name, sign, tokens) if sign[0] in "<>" else _formula(name, tokens, is_rough=sign == "~=")


def _steps(name: str, tokens: _Tokens) -> Steps:
    step = tokens.number()
    if step <= 0:
        raise ValueError("a step must be positive")
    unit = tokens.any_of(*(unit + ending for unit in SECONDS_IN | MONTHS_IN for ending in ("", "s")))
    return Steps(name, step, (unit or "").removesuffix("s"))


def _comparison(name: str, sign: str, tokens: _Tokens) -> Order | Limit:
    if tokens.next_kind == "date":
        seconds = np.datetime64(tokens.take("a date", "date"), "s").astype(np.int64)
        return Limit(name, sign, float(seconds), "date")
    if tokens.next_kind == "time":
        times = dates.parse_times(np.array([tokens.take("a time", "time")], object), "it", lambda _: "its limit")
        return Limit(name, sign, float(times[0]), "time")
    if tokens.next_kind in ("number", "sign"):
        return Limit(name, sign, tokens.number())
    names = [name, tokens.name()]
    lesser, greater = names if sign[0] == "<" else reversed(names)
    return Order(lesser, greater, is_strict="=" not in sign)


def _formula(target: str, tokens: _Tokens, is_rough: bool) -> Formula:
    if tokens.skip("log ("):
        source = tokens.name()
        if not tokens.skip(")"):
            raise tokens.lacking("a closing bracket")
        return Logarithm(target, (Term(source),), is_rough=is_rough)

    summands = []
    sign: str | None = tokens.any_of("-") or "+"
    while sign:
        factor, powers = _summand(tokens)
        summands.append((-factor if sign == "-" else factor, powers))
        sign = tokens.any_of("+", "-")
    with_columns = [(factor, powers) for factor, powers in summands if powers]
    if not with_columns or not all(factor and math.isfinite(factor) for factor, _ in with_columns):
        raise ValueError("its right side needs a column, and factors that are not 0")
    if all(len(powers) == 1 and powers[0].weight == 1 for _, powers in with_columns):
        terms = tuple(Term(powers[0].name, factor) for factor, powers in with_columns)
        return Sum(target, terms, sum((factor for factor, powers in summands if not powers), 0.0), is_rough=is_rough)
    if len(summands) > 1:
        raise ValueError("a formula is either a sum or a product")
    factor, powers = summands[0]
    return Product(target, tuple(powers), factor, is_rough=is_rough)


def _summand(tokens: _Tokens) -> tuple[float, list[Term]]:
    """Numbers and columns that are multiplied and divided: their factor, and each column with its power."""
    factor = 1.0
    powers = []
    sign: str | None = "*"
    while sign:
        if tokens.is_at_number:
            number = tokens.number()
            if sign == "/" and not number:
                raise ValueError("it divides by 0")
            factor = factor * number if sign == "*" else factor / number
        else:
            name = tokens.name()
            power = tokens.whole_number() if tokens.skip("^") else 1
            powers.append(Term(name, float(power if sign == "*" else -power)))
        sign = tokens.any_of("*", "/")
    return factor, powers
