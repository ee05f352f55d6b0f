import base64
import html.parser
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.formula.api as formulas

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main

ODD_NAME = '<img src=x onerror="alert(1)"> $\\frac$'
ODD_TEXTS = ["<script>alert(1)</script>", "$\\bad{$", "東京 \x01&amp;"]


def firms(seed, count=60):
    """The slope of log(staff) on log(capital) is 0.5 within firms, and greater between them."""
    rng = np.random.default_rng(seed)
    firm = np.repeat(np.arange(count), 6)
    level = rng.normal(size=count)[firm]
    log_capital = level + rng.normal(0, 0.4, len(firm))
    staff = np.exp(4 + 0.5 * log_capital + 0.5 * level + rng.normal(0, 0.1, len(firm))).round()
    wage = rng.normal(30, 3, len(firm)).round(2)
    return pd.DataFrame(
        {
            "firm": firm,
            "year": rng.integers(1990, 2000, count)[firm] + np.tile(np.arange(6), count),
            "staff": staff,
            "capital": np.exp(log_capital).round(3),
            "wage": wage,
            "bill": (staff * wage).round(2),
            "sector": rng.choice(["steel", "food", "wood"], count)[firm],
        }
    )


REAL = firms(0)


@pytest.fixture(scope="module")
def fair():
    return sf.compare(REAL, firms(1), set_column="firm", held_out=firms(2, 30))


@pytest.fixture(scope="module")
def spoiled():
    table = firms(1)
    table["capital"] = table.groupby("firm").capital.transform(np.random.default_rng(0).permutation)
    table.loc[7, "bill"] += 0.01
    table.loc[:11, "sector"] = "coal"
    table.loc[::10, "wage"] = np.nan
    return table, sf.compare(REAL, table, set_column="firm")


def test_a_second_sample_passes(fair):
    assert set(fair.rules.rule) == {"year steps by 1", "bill = staff * wage", "sector is constant"}
    assert fair.rules.broken_rows.max() == 0
    assert all(0.35 < score < 0.65 for score in fair.detection.values())
    assert (fair.copies == 0).all(axis=None)
    assert 0.3 < fair.nearness < 0.7
    assert fair.slopes.agrees.mean() > 0.7


def test_a_broken_rule_is_counted_and_its_row_named(spoiled):
    table, found = spoiled
    first = found.rules.iloc[0]
    assert (first.rule, first.broken_rows, first.broken_sets) == ("bill = staff * wage", 1 / 360, 1 / 60)
    assert re.match(rf"(row|index) 7 of the synthetic table, where bill is {table.bill[7]:.2f}", first.example)
    assert first.example in str(found)


def test_columns_and_pairs_equal_scipys(spoiled):
    table, found = spoiled
    columns = found.columns.set_index("column")
    assert columns.distance["staff"] == pytest.approx(scipy.stats.ks_2samp(REAL.staff, table.staff).statistic)
    shares = [each.groupby("firm").sector.first().value_counts(normalize=True) for each in (REAL, table)]
    assert columns.distance["sector"] == pytest.approx(shares[0].sub(shares[1], fill_value=0).abs().sum() / 2)
    assert columns.outside["sector"] == 2 / 60
    assert (columns.real_gaps["wage"], columns.synthetic_gaps["wage"]) == (0, 0.1)

    pairs = found.pairs.set_index(["first", "second"])
    assert pairs.synthetic["staff", "capital"] == pytest.approx(scipy.stats.spearmanr(table.staff, table.capital)[0])
    eighths = np.searchsorted(np.quantile(REAL.wage, np.arange(1, 8) / 8, method="higher"), REAL.wage, "right")
    cramers_v = scipy.stats.contingency.association(pd.crosstab(eighths, REAL.sector))
    assert pairs.real["wage", "sector"] == pytest.approx(cramers_v)


def test_slopes_equal_those_of_statsmodels_and_a_lost_effect_is_told(spoiled):
    _, found = spoiled
    slopes = found.slopes.set_index(["y", "x", "level"]).sort_index().loc["log(staff)", "log(capital)"]
    logs = np.log(REAL[["staff", "capital"]]).assign(firm=REAL.firm)
    clustered = {"groups": REAL.firm, "use_correction": False}
    within = formulas.ols("staff ~ capital + C(firm)", logs).fit(cov_type="cluster", cov_kwds=clustered)
    between = formulas.ols("staff ~ capital", logs.groupby("firm").mean()).fit(cov_type="HC0")
    for level, fit in {"within": within, "between": between}.items():
        assert slopes.real[level] == pytest.approx(fit.params.capital)
        assert slopes.real_error[level] == pytest.approx(fit.bse.capital * np.sqrt(60 / 59))
    assert slopes.agrees.to_dict() == {"within": False, "between": True}


def test_rows_of_one_set_do_not_give_each_other_away():
    """Each set's level tells it from all others, so a split by rows would reach an AUROC near 1."""

    def table(seed):
        rng = np.random.default_rng(seed)
        owner = np.repeat(np.arange(50), 20)
        return pd.DataFrame({"id": owner, "level": rng.normal(size=50)[owner], "x": rng.normal(size=1000)})

    assert sf.compare(table(0), table(1), set_column="id").detection["rows"] < 0.65


def test_sets_that_lose_their_order_are_detected_although_their_rows_are_right():
    def walks(seed):
        steps = np.random.default_rng(seed).normal(size=(60, 12))
        return pd.DataFrame({"id": np.repeat(range(60), 12), "t": [*range(12)] * 60, "x": steps.cumsum(1).ravel()})

    shuffled = walks(1)
    shuffled["x"] = shuffled.groupby("id").x.transform(np.random.default_rng(0).permutation)
    assert sf.compare(walks(0), shuffled, set_column="id").detection["sets"] > 0.85


def test_copies_are_known_in_any_order_and_near_copies_by_nearness(tmp_path):
    copied = pd.concat([REAL[REAL.firm < 15], REAL[REAL.firm == 15].head(3), firms(1).query("firm > 15")])
    copied = copied.assign(firm=copied.firm + 1000).sample(frac=1, random_state=0)
    copied.to_csv(tmp_path / "copied.csv", index=False)
    found = sf.compare(REAL, tmp_path / "copied.csv", set_column="firm")
    assert found.copies.synthetic.to_dict() == {"rows": 93 / 357, "sets": 15 / 60}
    assert found.nearness is None

    found = sf.compare(REAL, REAL.assign(wage=REAL.wage + 0.01), set_column="firm", held_out=firms(2, 15))
    assert (found.copies.synthetic.max(), found.nearness) == (0, 1)


def test_rules_are_declared_and_dropped():
    options = {"rules": ["wage > 0", "Year steps by 1"], "drop_rules": ["wage = bill / staff", "wage <= bill"]}
    found = sf.SetDensity(set_column="firm").compare(REAL, firms(1, 5), **options)
    sources = {"wage > 0": "declared", "Year steps by 1": "declared", "sector is constant": "schema"}
    assert found.rules.set_index("rule").source.to_dict() == sources
    assert found.notes == ["The rule 'wage <= bill' was not found, so there was nothing to drop."]


def test_a_table_without_sets_and_with_a_column_missing(tmp_path):
    real = REAL.drop(columns="firm")
    synthetic = firms(1).drop(columns=["firm", "year"])
    found = sf.compare(real, synthetic, output=tmp_path / "a.html", rules="wage > 0", drop_rules="all")
    assert found.rules.rule.tolist() == ["wage > 0"]
    assert (list(found.detection), set(found.slopes.level)) == (["rows"], {"rows"})
    assert found.notes == ["Left out the columns that the synthetic table lacks: 'year'."]
    assert "These columns were not compared: year." in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table[["firm", "sector"]].assign(sector=np.resize(["a", "b"], len(table))),
        lambda table: table[["firm", "wage"]],
        lambda table: table.assign(wage=table.wage.where(table.firm == 0), one=1, at="09:30"),
    ],
)
def test_poor_tables_still_get_their_page(change, tmp_path):
    real = change(firms(0, 5))
    synthetic = change(firms(1, 6)).groupby("firm").head(1)
    if "wage" in synthetic:
        synthetic["wage"] = np.nan
    found = sf.compare(real, synthetic, set_column="firm", held_out=real, output=tmp_path / "a.html")
    assert found.counts.loc["sets"].tolist() == [5, 6, 5]
    assert not re.search(r"\bnan\b", re.sub(r'src=".*?"', "", (tmp_path / "a.html").read_text("utf-8")))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"synthetic": np.ones((9, 3, 2))}, "the synthetic table must be a DataFrame"),
        ({"synthetic": firms(1, 2)}, "has 2 set"),
        ({"synthetic": REAL.drop(columns="firm")}, "the synthetic table.*no columns named 'firm'"),
        ({"synthetic": REAL.assign(wage="high")}, "the synthetic table.*'wage'"),
        ({"held_out": REAL.drop(columns="wage")}, "the held-out table.*no columns named 'wage'"),
        ({"rules": "wage <= staff"}, r"'wage <= staff' is broken in \d+ of 360 rows, such as .* of the real table"),
        ({"output": "page.csv"}, "must end in one of .html"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        sf.compare(**{"real": REAL, "synthetic": REAL, "set_column": "firm"} | changes)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_command_writes_a_page_that_keeps_text_as_text_without_tensorflow(tmp_path):
    real = REAL.assign(**{ODD_NAME: np.array(ODD_TEXTS)[REAL.firm % 3]}).drop(columns=["bill", "capital", "year"])
    real.loc[real.firm < 2, ODD_NAME] = "secret"
    real.loc[0, "staff"] = 987_654
    synthetic = firms(1).assign(**{ODD_NAME: np.resize(ODD_TEXTS[::-1], 360)})
    real.to_csv(tmp_path / "real.csv", index=False)
    synthetic.to_csv(tmp_path / "synthetic.csv", index=False)
    words = ["compare", "real.csv", "synthetic.csv", "--set_column=firm", "--output=page.html"]
    words += ["--rules=wage > 0", "--rules=staff > 0"]
    command = [sys.executable, "-X", "importtime", "-m", "tfp_setflow.cli.setflow", *words]
    env = {**os.environ, "PYTHONPATH": str(Path(sf.__file__).parents[1])}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, encoding="utf-8")
    assert "Rules: 1 of 4 are broken." in result.stdout
    assert " tensorflow" not in result.stderr
    assert "Warning" not in result.stderr

    page = Page(tmp_path / "page.html")
    assert ODD_NAME in page.text
    assert "script" not in {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [source.partition(",")[0] for source in sources] == ["data:image/svg+xml;base64"] * 2
    drawings = [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in sources]
    labels = [label.text for drawing in drawings for label in drawing.iter("{http://www.w3.org/2000/svg}text")]
    assert {"$\\bad{$", "東京 &amp;", "<script>aler", "(rare)"} <= {" ".join(label.split()) for label in labels}
    assert "secret" not in page.text + "".join(labels)
    assert max(float(label) for label in labels if label.isdecimal()) < 10_000


def test_the_command_never_overwrites_its_held_out_sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.csv", "b.html"):
        REAL.to_csv(name, index=False)
    with pytest.raises(SystemExit, match="is one of the inputs"):
        main(["compare", "a.csv", "a.csv", "--held_out=b.html", "--output=b.html"])
