"""Says in words what is odd about a set or a row, with the column and the direction.

An odd group's verdict names the trait that departs most, unless its size or one of its own columns stands out more.
A set with odd rows gets the verdict of its oddest row, which names the cell that `CellNorms.blame` finds.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.anomalies.comparison import NOTABLE, Comparison
from tfp_setflow.anomalies.peers import Departures
from tfp_setflow.anomalies.profiler import CORRELATION, GAPS, MEAN, MISFIT, SHARE, SPREAD, VARIATION, Profiler
from tfp_setflow.anomalies.scorer import CLEAR, KINDS, ODD_GROUP, ODD_ROWS, SIZE, TOO_REGULAR, Scores
from tfp_setflow.anomalies.statistics import OWN_COLUMNS, AnomalyStatistics
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import Segments


class Verdict(NamedTuple):
    fault: str
    column: str
    direction: str
    verdict: str


_FAULTS = {MEAN: "shift", SPREAD: "spread", VARIATION: "spread", SHARE: "mix"}  # Other kinds name their own.
_WITHOUT_COLUMN = {
    ODD_GROUP: Verdict("misfit", "", "", "as a whole it is unlike the usual sets"),
    ODD_ROWS: Verdict("row", "", "", "some of its rows are unlike the rest"),
    TOO_REGULAR: Verdict("repetition", "", "", "its rows repeat, or lie closer together than usual"),
}
_MOST_WORDED_P_VALUE = 0.05  # up to which a row gets a verdict


def for_sets(comparison: Comparison | None, measured: AnomalyStatistics, scores: Scores) -> pd.DataFrame:
    """The `scores` are arrays."""
    reasons = np.array(KINDS)[scores.reasons]
    verdicts = [_WITHOUT_COLUMN[reason] for reason in reasons]
    if comparison is None or scores.departures is None:
        return pd.DataFrame(verdicts)
    sets = measured.sets
    rows = measured.records
    plain = comparison.profiler.plain(rows)
    evidence = _evidence(comparison.profiler, scores.departures)
    oddest_rows = Segments(rows.owner).order(-measured.rows.score).numpy()[rows.starts]
    row_verdicts = iter(_of_rows(comparison, measured, oddest_rows[reasons == ODD_ROWS]))
    for at, reason in enumerate(reasons):
        trait = int(np.abs(evidence[at]).argmax())
        alone = np.nan_to_num(scores.departures.alone[at, trait])
        if reason == ODD_ROWS:
            of_row = next(row_verdicts)
            verdicts[at] = of_row._replace(verdict=f"in its oddest row, {of_row.verdict}")
        elif reason == TOO_REGULAR and (sets.repetition[at] >= CLEAR or abs(alone) < CLEAR):
            continue  # Otherwise a trait, such as a narrow column, is why its rows are crowded.
        elif scores.signs[SIZE][at] >= min(scores.by_reason[at].max(), CLEAR):
            verdicts[at] = _of_size(sets.size[at], usual=comparison.sizes[2])
        elif comparison.own_columns and abs(alone) < min(scores.signs[OWN_COLUMNS][at], CLEAR):
            verdicts[at] = _of_own_columns(comparison, *sets.own[at])
        elif evidence[at, trait] and not np.isnan(plain[at, trait]):
            usual = comparison.usual[sets.label[at], trait]
            is_high = evidence[at, trait] > 0
            verdicts[at] = _of_trait(
                comparison.profiler, trait, plain[at, trait], usual, is_high, abs(alone) >= NOTABLE
            )
    return pd.DataFrame(verdicts)


def for_rows(comparison: Comparison | None, measured: AnomalyStatistics, p_values: np.ndarray) -> pd.DataFrame:
    """They are empty for ordinary rows."""
    verdicts = np.full((len(p_values), len(Verdict._fields)), "", object)
    odd = np.flatnonzero(p_values <= _MOST_WORDED_P_VALUE)
    if comparison and len(odd):
        verdicts[odd] = _of_rows(comparison, measured, odd)
    return pd.DataFrame(verdicts, columns=Verdict._fields).drop(columns="fault")


def _evidence(profiler: Profiler, departures: Departures) -> np.ndarray:
    """[sets, traits]: how much speaks for naming each trait, with the sign of its direction.

    One far trait upsets what is expected of all the others, so a departure given the rest counts only up to a limit.
    """
    alone = np.nan_to_num(departures.alone)
    # A column's shares add up to one, so each follows from the others, however odd they are together.
    # So do the gaps of columns that are missing together.
    given_rest = np.where(profiler.are(SHARE, GAPS), alone, np.nan_to_num(departures.given_rest))
    evidence = alone + given_rest.clip(-CLEAR, CLEAR) * (alone != 0)
    evidence = np.where(profiler.are(MISFIT), evidence.clip(0, CLEAR), evidence)
    # A column that has moved far is squeezed by its scale, so there its spreads say nothing.
    columns = np.array([trait.column for trait in profiler.traits])
    is_mean = profiler.are(MEAN)
    has_moved = (np.abs(alone[:, is_mean]) > CLEAR) @ (columns[is_mean, None] == columns)
    return np.where(has_moved & profiler.are(SPREAD, VARIATION) & (evidence < 0), 0, evidence)


def _of_trait(profiler: Profiler, at: int, value: float, usual: float, is_high: bool, is_odd_alone: bool) -> Verdict:
    trait = profiler.traits[at]
    column = profiler.columns[trait.column]
    names = [profiler.columns[each].name for each in trait.columns]
    title = " and ".join(f"`{name}`" for name in names)
    if trait.kind == MISFIT:
        text = "its values follow from the rest of their rows less well than usual"
        return Verdict("misfit", column.name, "rare", f"{title}: {text}")
    if trait.kind in (GAPS, SHARE):
        counted = "gaps" if trait.kind == GAPS else column.names[int(trait.detail)]
        found = f"{_percent(value)} {counted}"
        usually = _percent(usual)
    elif trait.kind == CORRELATION:
        found = f"correlation {value:.2f}"
        usually = f"{usual:.2f}"
    elif trait.kind == MEAN:
        found = f"mean {_shown(column, value)}"
        usually = _shown(column, usual)
    else:
        found = f"deviation {_figure(value, 3)}"
        usually = _figure(usual, 3)
    direction = _direction(is_high)
    is_plain_to_see = is_odd_alone and (value > usual) == is_high
    contrast = f"usually {usually}" if is_plain_to_see else f"which is {direction} for such a set"
    return Verdict(_FAULTS.get(trait.kind, trait.kind), ", ".join(names), direction, f"{title}: {found}, {contrast}")


def _of_size(size: int, usual: float) -> Verdict:
    return Verdict("size", "", _direction(size > usual), f"{size:,} rows, usually {usual:,.0f}")


def _of_own_columns(comparison: Comparison, values: np.ndarray, surprises: np.ndarray) -> Verdict:
    usual_values, usual_surprises = comparison.own_usual
    is_judged = ~np.isnan(surprises) & (surprises != 0)  # A hidden date has no surprise.
    at = int(np.where(is_judged, surprises - usual_surprises, -np.inf).argmax())
    column = comparison.own_columns[at]
    direction = "rare" if column.is_listed or np.isnan(values[at]) else _direction(values[at] > usual_values[at])
    text = f"`{column.name}`: {_shown(column, values[at])} is rare for such a set"
    return Verdict("own column", column.name, direction, text)


def _of_rows(comparison: Comparison, measured: AnomalyStatistics, rows: np.ndarray) -> list[Verdict]:
    if not len(rows):
        return []
    blame = comparison.cells.blame(comparison.profiler, measured.records, measured.cell_surprises)
    verdicts = []
    for row in rows:
        column = comparison.profiler.columns[blame.column[row]]
        value = measured.rows.values[row, blame.column[row]]
        direction = _direction(blame.is_high[row]) if column.scale and not np.isnan(value) else "rare"
        context = "its set" if blame.is_odd_alone[row] else "such a row"
        text = f"`{column.name}`: {_shown(column, value)} is {direction} for {context}"
        verdicts.append(Verdict("row", column.name, direction, text))
    return verdicts


def _direction(is_high: bool) -> str:
    return "high" if is_high else "low"


def _shown(column: Column, value: float) -> str:
    if np.isnan(value):
        return "a gap"
    if column.is_listed:
        return column.names[int(value)] if 0 <= value < len(column.categories) else "another category"
    return _figure(value, 4) if column.kind == "number" else column.shown(value)


def _percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    to_nearer_end = min(share, 1 - share)
    decimals = int(-np.log10(100 * to_nearer_end)) + 1 if 0 < to_nearer_end < 0.0095 else 0
    return f"{share:.{decimals}%}"


def _figure(value: float, digits: int) -> str:
    """Thousands and millions are written in full."""
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value:.{digits}g}"
