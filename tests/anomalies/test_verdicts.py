"""P-values and verdicts, for sets whose rows' surprises come from the true law and not from a fit."""

import numpy as np
import pytest

from tfp_setflow.anomalies import verdicts
from tfp_setflow.anomalies.peers import Departures
from tfp_setflow.anomalies.profiler import GAPS, SHARE, Profiler, Trait
from tfp_setflow.anomalies.reference import KINDS, Reference
from tfp_setflow.anomalies.results import tabulated
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics, common_statistics, wild_rows
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.segments import Segments, as_arrays
from tfp_setflow.models.packing import packed
from tfp_setflow.plots.anomalies import plot_odd_sets

SCHEMA = Schema((Column("u"), Column("v"), Column("$w$"), Column("tool", "category", categories=("saw", "drill"))))
MIXING = np.array([[1, 0.8, 0], [0, 0.6, 0], [0, 0, 1]])


def draw(rng, size=None):
    size = size or int(np.exp(rng.uniform(np.log(3), np.log(120))))
    numbers = rng.normal(0, 0.5, 3) + rng.normal(size=(size, 3)) @ MIXING
    numbers[rng.random(size) < 0.02, 2] = np.nan
    return np.column_stack([numbers, rng.random(size) < 0.2])


def measured(sets):
    rows = Records.of_sets(sets)
    centers = rows.totals(np.nan_to_num(rows.values[:, :3])) / rows.sizes[:, None]
    surprises = np.square(np.nan_to_num(rows.values[:, :3] - centers[rows.owner]) @ np.linalg.inv(MIXING)).sum(1) / 2
    each = Segments(rows.owner)
    statistics = common_statistics(each, surprises, centers, 3, np.full((len(sets), 2), np.nan))
    return as_arrays(AnomalyStatistics.of(each, rows.values, surprises, wild_rows(each, surprises, 3), statistics))


def reference_of(sets):
    made = Reference.of(SpacingScale([], [], 0), measured(sets), SCHEMA)
    return Reference.from_dict(packed(made))


def found(reference, sets):
    return tabulated(reference, measured(sets), [None] * len(sets), True)


@pytest.fixture(scope="module")
def reference():
    rng = np.random.default_rng(0)
    return reference_of([draw(rng) for _ in range(1000)])


def changed(rows, column, values):
    rows[:, column] = values
    return rows


FAULTS = {
    ("shift", "v", "low"): lambda rows: changed(rows, 1, rows[:, 1] - 4),
    ("spread", "$w$", "high"): lambda rows: changed(rows, 2, rows[:, 2] * 2.5),
    ("correlation", "u, v", "low"): lambda rows: changed(rows, 1, rows[::-1, 1]),
    ("mix", "tool", "high"): lambda rows: changed(rows, 3, np.arange(len(rows)) % 4 > 0),
    ("gaps", "$w$", "high"): lambda rows: changed(rows, 2, np.where(np.arange(len(rows)) % 2, np.nan, rows[:, 2])),
    ("size", "", "high"): lambda rows: draw(np.random.default_rng(0), 2000),
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[0])
def test_a_fault_is_caught_and_named(reference, fault):
    rng = np.random.default_rng(1)
    sets = found(reference, [FAULTS[fault](draw(rng, 80)) for _ in range(20)]).sets
    named = sets[["fault", "column", "direction"]] == list(fault)
    if fault[0] == "mix":  # Many of one category are few of the other.
        named["direction"] = (sets.direction == "high") == sets.verdict.str.contains("drill")
    assert (sets.p_value < 0.02).mean() >= 0.9 and named.all(axis=1).mean() >= 0.85


@pytest.mark.parametrize("shift", [12, 100, -1e6])
def test_a_far_shift_is_no_small_spread(reference, shift):
    rng = np.random.default_rng(1)
    sets = found(reference, [draw(rng, size) + np.array([0, shift, 0, 0]) for size in (5, 20, 100)]).sets
    assert (sets[["fault", "column", "direction"]] == ["shift", "v", "high" if shift > 0 else "low"]).all(axis=None)


@pytest.mark.parametrize(
    ("column", "usual", "seldom", "text"), [(3, 0, 1, "drill"), (3, 1, 0, "saw"), (2, 0, np.nan, "gaps")]
)
def test_what_seldom_occurs_makes_a_set_odd_only_in_numbers(column, usual, seldom, text):
    rng = np.random.default_rng(7)

    def holding(count):
        rows = draw(rng, 250)
        rest = np.nan_to_num(rows[:, 2]) if column == 2 else usual
        return changed(rows, column, np.where(np.arange(250) < count, seldom, rest))

    reference = reference_of([holding(int(at % 30 == 0)) for at in range(240)])
    sets = found(reference, [holding(count) for count in [1] * 20 + [75] * 5]).sets
    assert sets.p_value[:20].median() > 0.2 and sets.p_value[20:].max() < 0.01
    assert sets.verdict[20:].str.contains(f"30% {text}, usually 0%|70% \\w+, usually 100%").all()


def test_a_share_is_not_rounded_to_none_or_all():
    shares = [0, 0.0004, 0.003, 0.01, 0.66, 0.996, 1]
    assert list(map(verdicts._percent, shares)) == ["0%", "0.04%", "0.3%", "1%", "66%", "99.6%", "100%"]


@pytest.mark.parametrize("fault", [("gaps", "$w$", "high"), ("correlation", "u, v", "low")])
@pytest.mark.parametrize("repetition", [0, 9])
def test_crowded_rows_are_put_down_to_their_cause_unless_they_are_copies(reference, fault, repetition):
    crowded = measured([FAULTS[fault](draw(np.random.default_rng(1), 120))])
    crowded = crowded.changed(repetition=np.array([repetition], float))
    scores = as_arrays(reference.measure(crowded))._replace(reasons=np.array([KINDS.index("too regular")]))
    named = verdicts.for_sets(reference.scorer.comparison, crowded, scores)
    assert named.fault[0] == ("repetition" if repetition else fault[0])


def test_among_firms_of_very_different_sizes_a_stuck_column_is_odd_and_a_large_firm_is_not():
    rng = np.random.default_rng(8)

    def firm(log_level):
        rows = draw(rng, 8)
        return changed(rows, 0, np.exp(log_level + 0.1 * rng.normal(size=8)))

    def at_usual_surprise(sets):
        """The true law is that of the logarithms, within each firm."""
        within = measured([changed(rows.copy(), 0, np.zeros(8)) for rows in sets])
        return within.changed(values=np.concatenate(sets))

    ordinary = at_usual_surprise([firm(level) for level in rng.normal(0, 1.5, 200)])
    reference = Reference.of(SpacingScale([], [], 0), ordinary, SCHEMA)
    large = [firm(2.5) for _ in range(20)]
    stuck = [changed(firm(0), 0, 1.0) for _ in range(20)]
    sets = tabulated(reference, at_usual_surprise(large + stuck), [None] * 40, True).sets
    assert sets.p_value[:20].median() > 0.2 and sets.p_value[20:].max() < 0.05
    assert (sets.loc[20:, ["fault", "column", "direction"]] == ["spread", "u", "low"]).all(axis=None)


def test_a_foreign_subpopulation_is_caught(reference):
    rng = np.random.default_rng(1)
    sets = [np.vstack([rows[:20] + np.array([2, -2, 0, 0]), rows[20:]]) for rows in (draw(rng, 100) for _ in range(20))]
    assert (found(reference, sets).sets.p_value < 0.02).mean() >= 0.9


def test_a_verdict_has_its_figures_and_a_picture_keeps_names_as_text(reference):
    rng = np.random.default_rng(2)
    sets = [*(fault(draw(rng, 80)) for fault in FAULTS.values()), *(draw(rng) for _ in range(10))]
    table = found(reference, sets).sets.assign(set=r"$\bad$")
    assert table.verdict[5].startswith("2,000 rows, usually") and table.verdict[4].endswith("% gaps, usually 0%")
    assert f"{np.isnan(sets[4][:, 2]).mean():.0%}" in table.verdict[4]
    assert f"mean {sets[0][:, 1].mean():.4g}, usually" in table.verdict[0]
    figure = plot_odd_sets(SCHEMA.columns, Records.of_sets(sets), table)
    figure.draw_without_rendering()
    assert {axes.get_xlabel() for axes in figure.axes} == {"v", "$w$", "u", "", "% gaps in $w$", "rows of a set"}


@pytest.mark.parametrize(("cells", "column", "direction"), [((0, 0, -9), "$w$", "low"), ((1, 8, 0), "v", "high")])
def test_one_odd_row_is_named_and_makes_no_odd_group(reference, cells, column, direction):
    rows = draw(np.random.default_rng(3), 40)
    rows[7, :3] = np.nanmean(rows[:, :3], 0) + cells
    sets, entities = found(reference, [rows])
    assert sets.loc[0, ["reason", "column", "direction"]].tolist() == ["odd rows", column, direction]
    assert entities.loc[7, ["column", "direction"]].tolist() == [column, direction]
    assert np.flatnonzero(entities.p_adjusted < 0.05).tolist() == [7]


def test_p_values_hold_at_every_size(reference):
    rng = np.random.default_rng(4)
    sets = found(reference, [draw(rng) for _ in range(3000)]).sets
    alarms = (sets.p_value < 0.05).groupby(np.digitize(sets["size"], [6, 15, 45])).mean()
    assert alarms.between(0.025, 0.075).all()


def test_p_values_hold_with_a_reference_of_a_few_dozen_sets():
    new = [draw(np.random.default_rng(1000 + seed)) for seed in range(300)]
    references = (reference_of([draw(rng) for _ in range(39)]) for rng in map(np.random.default_rng, range(2, 6)))
    assert np.mean([found(each, new).sets.p_value <= 0.05 for each in references]) < 0.1


def test_adjusted_p_values_find_odd_sets_among_more_than_the_reference_has_with_few_false_ones():
    rng, false, true = np.random.default_rng(5), [], []
    for _ in range(4):
        sets = [draw(rng, 30) for _ in range(500)]
        reference = reference_of(sets[:100])
        sets[100:110] = [changed(rows, 0, rows[:, 0] * 4 + 6) for rows in sets[100:110]]
        is_found = found(reference, sets[100:]).sets.p_adjusted <= 0.1
        false, true = [*false, is_found[10:].sum() / max(is_found.sum(), 1)], [*true, is_found[:10].mean()]
    assert np.mean(false) <= 0.1 and np.mean(true) > 0.7


def test_odd_sets_in_the_reference_hide_neither_each_other_nor_later_ones():
    rng = np.random.default_rng(6)
    sets, fault = [draw(rng, 30) for _ in range(201)], FAULTS["shift", "v", "low"]
    sets[:11] = [fault(fault(rows)) for rows in sets[:11]]
    table = found(reference_of(sets[1:]), sets).sets
    assert set(table.nlargest(11, "score").index) == set(range(11)) and table.p_value[:11].max() < 0.011


def test_gaps_that_come_together_do_not_explain_each_other_away():
    profiler = Profiler(SCHEMA.columns, (Trait(GAPS, 0), Trait(GAPS, 1), Trait(SHARE, 3)), (0.0,) * 4, ())
    departures = Departures(np.array([[9.0, 9.0, -7.0]]), np.array([[0.5, 0.5, -1.0]]), np.ones(1))
    assert np.abs(verdicts._evidence(profiler, departures)).argmax() == 0
