"""Says in words what is odd about a set or a row, with the column and the direction."""

from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.anomalies import summaries as kinds
from tfp_setflow.anomalies.comparison import Comparison
from tfp_setflow.anomalies.peers import IS_SIMPLE, TESTS
from tfp_setflow.anomalies.profiler import Profiler
from tfp_setflow.anomalies.reference import CLEAR, KINDS, Scores
from tfp_setflow.anomalies.statistics import OWN, AnomalyStatistics
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import Segments

FIELDS = ["fault", "column", "direction", "verdict"]
_FAULTS = {
    kinds.MEAN: "shift", kinds.AVERAGE: "shift", kinds.SPREAD: "spread", kinds.DEVIATION: "spread",
    kinds.SHAPE: "shape", kinds.CORRELATION: "correlation", kinds.SHARE: "mix", kinds.GAPS: "gaps",
    kinds.RATE: "mix", kinds.GAP_RATE: "gaps", kinds.MISFIT: "misfit",
}  # fmt: skip
_WITHOUT_COLUMN = {
    "odd group": ("misfit", "", "", "as a whole it is unlike the usual sets"),
    "odd rows": ("row", "", "", "some of its rows are unlike the rest"),
    "too regular": ("repetition", "", "", "its rows repeat, or lie closer together than usual"),
}
_SHIFT, _SPREAD = ([own[0] for own, _ in TESTS].index(kind) for kind in (kinds.MEAN, kinds.SPREAD))
_WORDED = 0.05  # the p-value up to which a row gets a verdict
_SIMPLER = 1.0  # deviations by which a trait must stand out more given the rest than alone, to be named so
_SUPPORT, _CHANCE = 0.3, 1.5  # the weight of what another test shows beyond so many deviations


def for_sets(
    comparison: Comparison | None, seen: AnomalyStatistics, scores: Scores, reasons: np.ndarray
) -> pd.DataFrame:
    verdicts = [_WITHOUT_COLUMN[reason] for reason in reasons]
    if not (comparison and scores.findings):
        return pd.DataFrame(verdicts, columns=FIELDS)
    sets, peers, findings = seen.sets, comparison.peers, scores.findings
    tests = np.nan_to_num(findings.statistics[:, : len(TESTS)], nan=-np.inf)
    columns = np.array([each.columns[0] for each in peers.profiler.traits])[findings.traits]
    # The profile's scale squeezes a column that has moved far, so its small spread there says nothing.
    is_squeezed = (tests[:, _SHIFT] > CLEAR) & (columns[:, _SHIFT] == columns[:, _SPREAD])
    tests[is_squeezed & ~findings.are_high[:, _SPREAD], _SPREAD] = 0
    chosen, is_simple = _telling_tests(tests, columns)
    plain = peers.profiler.plain(rows := seen.records)
    worst = Segments(rows.owner).order(-seen.rows.score).numpy()[rows.starts]
    odd_rows = iter(_of_rows(comparison, seen, worst[reasons == "odd rows"]))
    for at, (test, reason) in enumerate(zip(chosen, reasons, strict=True)):
        trait, is_high, score = findings.traits[at, test], findings.are_high[at, test], tests[at, test]
        values = plain[at, trait], peers.usual[sets.label[at], trait]
        named = _of_trait(peers.profiler, trait, TESTS[test][1], is_high, *values)
        if reason == "odd rows":
            column, direction, text = next(odd_rows)
            verdicts[at] = "row", column, direction, f"in its oddest row, {text}"
        elif reason == "too regular":
            is_narrow = named[0] == "spread" and not is_high
            is_crowding = named[0] in ("gaps", "correlation") and sets.repetition[at] < CLEAR
            if score > CLEAR and (is_narrow or is_crowding):
                verdicts[at] = named
        elif scores.size[at] >= min(scores.by_reason[at, KINDS.index(reason)], CLEAR):
            size, usual = sets.size[at], comparison.sizes[2]
            verdicts[at] = "size", "", _direction(size > usual), f"{size:,} rows, usually {usual:,.0f}"
        elif comparison.own_columns and scores.standard[at, OWN] > score + _SIMPLER and not is_simple[at]:
            verdicts[at] = _of_own(comparison, sets.own[at])
        elif np.isfinite(score) and not np.isnan(values[0]):
            verdicts[at] = named
    return pd.DataFrame(verdicts, columns=FIELDS)


def for_rows(comparison: Comparison | None, seen: AnomalyStatistics, p_values: np.ndarray) -> pd.DataFrame:
    """They are empty for ordinary rows."""
    verdicts, odd = np.full((len(p_values), 3), "", object), np.flatnonzero(p_values <= _WORDED)
    if comparison and len(odd):
        verdicts[odd] = _of_rows(comparison, seen, odd)
    return pd.DataFrame(verdicts, columns=FIELDS[1:])


def _telling_tests(scores: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each set's test to name, from the [sets, tests] scores and columns of all; and whether a simple one is clear.

    A simple fault explains the others, as a shifted column upsets every relation that it is in. Tests that point to
    the same column support each other.
    """
    is_simple = scores[:, IS_SIMPLE].max(1) > CLEAR
    support = np.einsum("stu,su->st", columns[:, :, None] == columns[:, None], np.maximum(scores - _CHANCE, 0))
    handicaps = np.where(IS_SIMPLE, 0, np.where(is_simple[:, None], np.inf, _SIMPLER))
    return (scores + _SUPPORT * support - handicaps).argmax(1), is_simple


def _of_trait(
    profiler: Profiler, at: int, is_given: bool, is_high: bool, value: float, usual: float
) -> tuple[str, str, str, str]:
    kind, _, detail = trait = profiler.traits[at]
    columns, direction = [profiler.columns[each] for each in trait.columns], _direction(is_high)
    fault, column, title = _FAULTS[kind], columns[0], " and ".join(f"`{each.name}`" for each in columns)
    if kind == kinds.MISFIT:
        return (
            fault,
            column.name,
            "rare",
            f"{title}: its values follow from the rest of their rows less well than usual",
        )
    if kind == kinds.SHAPE:
        text = f"{detail:.0%} quantile {_shown(column, value)}, which is {direction} for its mean and spread"
        return fault, column.name, direction, f"{title}: {text}"
    if fault in ("gaps", "mix"):
        text = f"{_percent(value)} {'gaps' if fault == 'gaps' else column.names[int(detail)]}"
        text += f", usually {_percent(usual)}"
    elif kind == kinds.CORRELATION:
        text = f"correlation {value:.2f}, usually {usual:.2f}"
    elif fault == "spread":
        text = f"deviation {_figure(value, 3)}, usually {_figure(usual, 3)}"
    else:
        text = f"mean {_shown(column, value)}, usually {_shown(column, usual)}"
    if is_given or (value > usual) != is_high:
        text = f"{text.rpartition(', usually')[0]}, which is {direction} for such a set"
    return fault, ", ".join(each.name for each in columns), direction, f"{title}: {text}"


def _of_own(comparison: Comparison, own: np.ndarray) -> tuple[str, str, str, str]:
    (values, surprises), (middle, usual) = own, comparison.own_usual
    excess = np.nan_to_num(np.where(surprises == 0, np.nan, surprises - usual), nan=-np.inf)  # 0: a date not judged
    column = comparison.own_columns[at := int(excess.argmax())]
    direction = "rare" if column.is_listed or np.isnan(values[at]) else _direction(values[at] > middle[at])
    return "own column", column.name, direction, f"`{column.name}`: {_shown(column, values[at])} is rare for such a set"


def _of_rows(comparison: Comparison, seen: AnomalyStatistics, rows: np.ndarray) -> list[tuple[str, str, str]]:
    profiler, verdicts = comparison.peers.profiler, []
    blame = comparison.cells.blame(profiler, seen.records, seen.cell_surprises) if len(rows) else ((), (), ())
    for row, at, is_high, is_alone in zip(rows, *(np.take(each, rows) for each in blame), strict=True):
        column, value = profiler.columns[at], seen.rows.values[row, at]
        direction = _direction(is_high) if column.scale and not np.isnan(value) else "rare"
        text = f"`{column.name}`: {_shown(column, value)} is {direction} for {'its set' if is_alone else 'such a row'}"
        verdicts.append((column.name, direction, text))
    return verdicts


def _direction(is_high: Any) -> str:
    return "high" if is_high else "low"


def _shown(column: Column, value: float) -> str:
    if np.isnan(value):
        return "a gap"
    if column.is_listed:
        return column.names[int(value)] if 0 <= value < len(column.categories) else "another category"
    return _figure(value, 4) if column.kind == "number" else column.shown(value)


def _percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    rest = min(share, 1 - share)
    return f"{share:.{int(-np.log10(100 * rest)) + 1 if 0 < rest < 0.0095 else 0}%}"


def _figure(value: float, digits: int) -> str:
    """Thousands and millions are written in full."""
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value:.{digits}g}"
