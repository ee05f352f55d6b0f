"""One table reads the same by every way in, and each column gets the sensible reading."""

import dataclasses
import io

import numpy as np
import pandas as pd
import pytest

import tfp_setflow as sf
from tfp_setflow.cli.setflow import main
from tfp_setflow.columns.declarations import Declaration, read_declarations, regressor_declarations
from tfp_setflow.columns.privacy import concealed
from tfp_setflow.columns.schema import RARE, Column, Schema
from tfp_setflow.io import grouped
from tfp_setflow.io.grouped_cells import as_series, read_column, read_table_sets
from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import read_sets
from tfp_setflow.io.tables import Table
from tfp_setflow.regression.features import describe_features, read_features, warn_of_unseen
from tfp_setflow.regression.table_columns import choose_features, later_features, training_features
from tfp_setflow.tables.schema import describe_table

ROWS = 120
RNG = np.random.default_rng(0)


def drawn(*texts):
    return RNG.permutation(np.resize(texts, ROWS))


def with_gaps(texts, mark):
    return [mark if row % 10 == 3 else text for row, text in enumerate(texts)]


PRICES = RNG.uniform(500, 2000, ROWS).round(2)
TABLE = pd.DataFrame(
    {
        "site": np.repeat([f"S{at}" for at in range(12)], 10),
        "y": RNG.normal(size=ROWS).round(4),
        "gene": drawn(*["AA"] * 56, "Aa", "Aa", "Aa", "aa"),
        "town": drawn("Elm", "Elm", "ELM", "Ash"),
        "postal": drawn("00501", "10001", "94110"),
        "shop_id": drawn("3", "7", "11"),
        "lines_of_code": RNG.integers(10, 900, ROWS),
        "price": [f"${price:,.2f}" for price in PRICES],
        "share": [f"{share:.1f}%" for share in RNG.uniform(0, 99, ROWS)],
        "length": [f"{length} mm" for length in RNG.integers(1, 90, ROWS)],
        "doors": drawn("2 door", "4 door"),
        "livch": drawn("0", "1", "2", "3+", "3+"),
        "strand": drawn("+", "-"),
        "garage": drawn("one car", "two cars", "-"),
        "account": drawn("1234567890123910917", "1234567890123910918"),
        "owner": [f"Owner {row}" for row in range(ROWS)],
        "dotted": with_gaps(RNG.normal(size=ROWS).round(2), "."),
        "dumped": with_gaps(RNG.normal(size=ROWS).round(2), "\\N"),
        "printed": with_gaps(RNG.normal(size=ROWS).round(2), "None"),
        "sex": with_gaps(drawn("female", "male"), ""),
        "day": with_gaps([f"{day % 28 + 1}/03/2024" for day in range(ROWS)], ""),
        "clock": drawn("09:30", "14:00", "23:15"),
        "paid": drawn("True", "False"),
        "asked": with_gaps(drawn("TRUE", "FALSE"), ""),
        "member": drawn("yes", "no"),
    }
)
NUMBER, GAPPY = ("number", False, set()), ("number", True, set())
EXPECTED = {
    "gene": ("category", False, {"AA", "Aa", "aa"}),
    "town": ("category", False, {"Ash", "Elm"}),
    "postal": ("category", False, {"00501", "10001", "94110"}),
    "shop_id": ("category", False, {"3", "7", "11"}),
    **dict.fromkeys(["lines_of_code", "price", "share", "length"], NUMBER),
    "doors": ("category", False, {"2 door", "4 door"}),
    "livch": ("category", False, {"0", "1", "2", "3+"}),
    "strand": ("category", False, {"+", "-"}),
    "garage": ("category", False, {"one car", "two cars", "-"}),
    "account": ("category", False, {"1234567890123910917", "1234567890123910918"}),
    **dict.fromkeys(["dotted", "dumped", "printed"], GAPPY),
    "sex": ("category", True, {"female", "male"}),
    "day": ("date", True, set()),
    "clock": ("time", False, set()),
    "paid": ("boolean", False, set()),
    "asked": ("boolean", True, set()),
    "member": ("boolean", False, set()),
}


class Described(Exception):
    """Ends a fit as soon as its columns are known."""


@pytest.fixture
def stopped(monkeypatch):
    def stop_sets(examples, *_):
        raise Described(examples.schema.columns)

    def stop_regressor(schema, *_):
        raise Described(schema.features)

    monkeypatch.setattr("tfp_setflow.density.fitting.fit_density", stop_sets)
    monkeypatch.setattr("tfp_setflow.regression.training_rows.encode_features", stop_regressor)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    TABLE.to_csv(folder / "table.csv", index=False)
    frame = pd.read_csv(folder / "table.csv", dtype={"postal": str})  # By itself, pandas would drop its zeros.
    frame.to_parquet(folder / "table.parquet")
    texts = pd.read_csv(folder / "table.csv", dtype=str)
    return {"csv": folder / "table.csv", "parquet": folder / "table.parquet", "frame": frame, "texts": texts}


WAYS = {
    "SetDensity": lambda source: sf.SetDensity(set_column="site").fit(source),
    "FlowRegressor": lambda frame: sf.FlowRegressor().fit(frame.drop(columns=["site", "y"]), frame.y),
    "fit": lambda path: main(["fit", str(path), "--set_column=site", f"--output={path.parent}/m.keras"]),
    "fit --target": lambda path: main(
        ["fit", str(path), "--set_column=site", "--target=y", f"--output={path.parent}/m.keras"]
    ),
}


@pytest.mark.filterwarnings("ignore:feature column 'owner' is left out")
@pytest.mark.parametrize(
    ("way", "source"),
    [
        *(("SetDensity", source) for source in ("csv", "parquet", "frame", "texts")),
        *(("FlowRegressor", source) for source in ("frame", "texts")),
        *((way, source) for way in ("fit", "fit --target") for source in ("csv", "parquet")),
    ],
)
def test_every_way_in_gives_the_same_columns(stopped, sources, way, source, monkeypatch):
    monkeypatch.setattr("tfp_setflow.regression.estimator.assess", lambda *_: pytest.fail("it went on to fit"))
    with pytest.raises(Described) as stop:
        WAYS[way](sources[source])
    columns = [column for column in stop.value.args[0] if column.kind != "ignore" and column.name != "y"]
    listed = {each.name: set(each.categories if each.kind == "category" else ()) for each in columns}
    assert {each.name: (each.kind, each.has_gaps, listed[each.name]) for each in columns} == EXPECTED
    assert {each.name: each.unit for each in columns if each.unit and each.kind == "number"} == {
        "price": "$",
        "share": "%",
        "length": "mm",
    }


@pytest.mark.parametrize("source", ["csv", "parquet", "frame", "texts"])
def test_a_flow_takes_the_same_numbers(sources, source):
    found = read_sets(sources[source], ReadOptions(set_column="site", drop_gaps=True))
    assert found.columns == ("y", *(name for name, (kind, *_) in EXPECTED.items() if kind == "number"))
    np.testing.assert_array_equal(np.concatenate(found.arrays)[:, 2], PRICES[np.arange(ROWS) % 10 != 3])


@pytest.fixture
def table_of(tmp_path):
    def read(text, **options):
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return Table.read(tmp_path / "table.csv", ReadOptions(**options))

    return read


def features_of(table):
    """As `setflow fit --target` describes them."""
    return describe_features(training_features(table, choose_features(table, [], {})[0], {}))


@pytest.mark.parametrize(
    ("texts", "gap_of_numbers", "categories"),
    [
        (["AS", "EU", "NA"], "", ["AS", "EU", "NA"]),
        (["AS", "EU", "NA"], "2", ["AS", "EU", "NA"]),
        (["AS", "EU", "NA"], "NA", ["AS", "EU"]),
        (["Mg", "K", "Na"], "NA", ["K", "Mg", "Na"]),
        (["female", "male", "NA"], "NA", ["female", "male"]),
        (["female", "male", "NA"], "2", ["female", "male"]),
        (["YES", "NO", "NA"], "2", ["NO", "YES"]),
        (["+", "-", "+"], "-", ["+", "-"]),
        (["low", "high", "-"], "-", ["high", "low"]),
        (["low", "high", "."], ".", ["high", "low"]),
        (["low", "high", "."], "NA", [".", "high", "low"]),
        (["Low", "High", "None"], "2", ["High", "Low", "None"]),
        (["Low", "High", "None"], "None", ["High", "Low"]),
        (["low", "high", "\\N"], "", ["high", "low"]),
    ],
)
def test_whether_a_mark_is_a_gap_depends_on_its_column(table_of, texts, gap_of_numbers, categories):
    rows = [f"{text},{number}" for text in texts for number in ("1.5", "2.5", gap_of_numbers)]
    column = features_of(table_of("\n".join(["kind,amount", *rows])))[0]
    assert (list(column.categories), column.has_gaps) == (categories, len(categories) < len(set(texts)))


def test_a_later_table_is_read_by_what_the_model_stored(table_of):
    region = Column("region", "category", categories=("EU", "NA"))
    sex = Column("sex", "category", True, categories=("f", "m"))
    postal = Column("postal", "category", categories=("00501", "10001"))
    later = pd.read_csv(io.StringIO("region,sex,postal,age\nNA,NA,501,NA\n"), keep_default_na=False)
    numbers, texts = read_features(Schema((), (region, sex, postal, Column("age"))), later)
    assert texts.tolist() == [["NA", "", "00501"]] and np.isnan(numbers).all()


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["$1,022.41", "-$5", "($7.50)", "$-2", "0"], [1022.41, -5, -7.5, -2, 0]),
        (["$1,022", "$980"], [1022, 980]),
        (["1.022,41 €", "5\u00a0€"], [1022.41, 5]),
        (["1,022.41", "(5.50)", "7.25-", "(3)"], [1022.41, -5.5, -7.25, -3]),
        (["12%", "0.5 %"], [12, 0.5]),
        (["1.5 year", "2 years"], [1.5, 2]),
        (["-3.5°C", "12°C", "NA"], [-3.5, 12, np.nan]),
    ],
)
def test_amounts_in_one_unit_are_numbers(texts, values):
    frame = pd.DataFrame({"amount": texts})
    np.testing.assert_array_equal(read_features(Schema((), describe_features(frame)), frame)[0][:, 0], values)


@pytest.mark.parametrize("texts", [["(1)", "(2)"], ["1", "2+", "3-"], ["12A", "12B", "14A"], ["007x", "008x"]])
def test_labels_are_no_amounts(texts):
    assert describe_features(pd.DataFrame({"label": texts * 4}))[0].categories == tuple(texts)


def test_other_units_get_a_message():
    with pytest.raises(ValueError, match=r"'mass' must hold numbers in one unit, but row 0 has '1.5 kg' and row 1 "):
        describe_features(pd.DataFrame({"mass": ["1.5 kg", "300 g", "2 kg"]}))
    schema = Schema((), describe_features(pd.DataFrame({"price": ["$1.50", "$3"]})))
    assert read_features(schema, pd.DataFrame({"price": ["2", "4.5"]}))[0].tolist() == [[2], [4.5]]
    with pytest.raises(ValueError, match=r"'price' must hold numbers in \$, as in the fit, but row 0 has '€2'"):
        read_features(schema, pd.DataFrame({"price": ["€2"]}))


def test_a_point_between_semicolons_may_group_thousands(table_of):
    with pytest.raises(ValueError, match=r"'1.033' \(column 'n', line 3\) may have a decimal point or a thousands"):
        table_of("k;n\na;802\nb;1.033\n").numbers("n")
    assert table_of("k,n\na,802\nb,1.033\n").numbers("n").tolist() == [802, 1.033]
    assert table_of("k;n\na;802\nb;1.033\n", decimal="comma").numbers("n").tolist() == [802, 1033]
    _, fitted = features_of(table_of("k;n\n0,5;802\n2;1.033\n"))
    assert later_features(table_of("k;n\n2;1.500\n"), {"n": fitted}).n.tolist() == [1500]


def test_lists_of_codes_do_not_spoil_the_numbers_beside_them(table_of):
    table = table_of('u,v,answers\n0.5,1.5,"1,2"\n2.5,3,3\n')
    assert table.numbers("u").tolist() == [0.5, 2.5]
    assert training_features(table, ["answers"], {"answers": "category"}).answers.tolist() == ["1,2", "3"]
    with pytest.raises(ValueError, match="mixes decimal points and commas"):
        table.numbers("answers")


@pytest.mark.parametrize("read", [read_sets, read_grouped])
def test_what_no_one_can_see_does_not_split_a_set(tmp_path, read):
    names = ["Site A", "Site A\u00a0", "Site\u00a0A", "\u200bSite A", "site a"]
    frame = pd.DataFrame({"site": names, "u": 0.5})
    frame.to_csv(tmp_path / "table.csv", index=False)
    for source in (frame, tmp_path / "table.csv"):
        found = read(source, ReadOptions(set_column="site"))
        assert (found.names, found.sizes.tolist()) == (["Site A", "site a"], [4, 1])


@pytest.mark.parametrize("dtype", [object, "Int64", "int64[pyarrow]", str])
def test_long_ids_never_pass_through_floats(dtype):
    ids = [1234567890123910917 + row % 3 for row in range(30)]
    frame = pd.DataFrame({"site": pd.Series(ids, dtype=object).sort_values().array, "u": np.arange(30) ** 2})
    frame["account"] = pd.Series([None, *ids[1:]], dtype=object).astype(dtype).mask(frame.index == 0)
    table = read_grouped(frame, ReadOptions(set_column="site"))
    column = describe_table(table, None, None, {})[0].columns[1]
    assert table.names == ids[:3]
    assert list(map(int, as_series(column, read_column(table, column))[1:])) == ids[1:]


@pytest.mark.parametrize("categorical", [None, ["livch"]])
@pytest.mark.parametrize("drop_gaps", [False, True])
def test_an_open_last_level_makes_a_category_in_whichever_file_it_is(tmp_path, categorical, drop_gaps):
    for at, levels in enumerate(["0 1 2 0 1 2", "1 0 3+ 3+ 3+ 2"]):
        pd.DataFrame({"livch": levels.split() * 2, "age": RNG.normal(size=12)}).to_csv(
            tmp_path / f"{at}.csv", index=False
        )
    table = read_grouped(tmp_path, ReadOptions(is_for_fit=True, drop_gaps=drop_gaps))
    schema, _ = describe_table(table, None, None, read_declarations(None, categorical, None))
    assert sorted(schema.columns[0].categories) == ["0", "1", "2", "3+"]
    assert schema.columns[0].is_declared == bool(categorical)


def test_classes_that_differ_in_case_alone_stay_apart():
    frame = pd.DataFrame({"site": np.arange(12) // 2, "u": RNG.normal(size=12)}).assign(
        gene=np.repeat(["AA", "Aa", "aa"], 4)
    )
    options = ReadOptions(set_column="site", label="gene")
    assert describe_table(read_grouped(frame, options), None, "gene", {})[0].classes == ("AA", "Aa", "aa")


def test_booleans_of_a_dataframe_are_read_from_a_file(table_of):
    (fitted,) = describe_features(pd.DataFrame({"sold": [True, False]}))
    for text in ("True\nFalse", "TRUE\nfalse", "1\n0", "yes\nno"):
        table = table_of("k,sold\n" + "".join(f"a,{line}\n" for line in text.split()))
        assert later_features(table, {"sold": fitted}).sold.tolist() == [1, 0]


def test_a_far_code_counts_as_a_gap_of_a_feature():
    (column,) = describe_features(pd.DataFrame({"depth": [*RNG.normal(size=50), *[-999] * 5]}))
    assert (column.codes, column.has_gaps) == ((-999,), True)


def test_years_of_two_digits_stay_in_the_century_of_the_fit():
    frame = pd.DataFrame({"born": [f"1/13/{year}" for year in range(45, 75)]})
    schema = Schema((), describe_features(frame))
    assert read_features(schema, frame[:1])[1].tolist() == [["1945-01-13T00:00:00"]]


@pytest.mark.parametrize("read", [read_sets, read_grouped])
def test_a_set_past_the_limit_is_refused_by_its_name(monkeypatch, read):
    monkeypatch.setattr(grouped, "MOST_SET_ROWS", 3)
    frame = pd.DataFrame({"site": [*"abbbbc"], "u": 0.5})
    with pytest.raises(ValueError, match="the set 'b' has 4 rows, past the limit of 3"):
        read(frame, ReadOptions(set_column="site"))
    with pytest.raises(ValueError, match="set 1: it has 4 rows, past the limit of 3"):
        read_sets([np.ones((3, 2)), np.ones((4, 2))], ReadOptions())


@pytest.mark.parametrize("dtype", ["int64", "category", "str"])
def test_a_hidden_category_is_matched_and_never_written(dtype):
    frame = pd.DataFrame({"site": np.arange(20) // 2, "shop_id": [3, 7] * 9 + [3, 4711]}).astype({"shop_id": dtype})
    table = read_grouped(frame, ReadOptions(set_column="site"))
    schema, _ = describe_table(table, None, None, {})
    places = read_table_sets(table, schema).rows.values[:, 0]
    column = concealed(schema.columns[0], places, table.owner)
    np.testing.assert_array_equal(read_column(table, column), places)
    assert as_series(column, places).tolist()[-3:] == ["7", "3", RARE]
    assert as_series(column, places[:2]).dtype == dtype

    features = Schema((), (dataclasses.replace(column, name="0"),))
    texts = read_features(features, pd.DataFrame(["4711", "7.0", "5"]))[1]
    assert texts.tolist() == [[column.categories[column.hidden[0]]], ["7"], ["5"]]
    with pytest.warns(UserWarning, match=r"holds \['5'\]"):
        warn_of_unseen(features, texts)


def test_another_models_schema_does_not_declare_its_categories():
    frame = pd.DataFrame({"town": ["Elm", "Ash"], "ward": pd.Categorical(["a", "b"]), "zone": [1, 2]})
    schema = Schema((), describe_features(frame, {"zone": Declaration("category")}))
    again = describe_features(frame, regressor_declarations(schema, None, list(frame)))
    assert [column.is_declared for column in again] == [False, False, True]
    assert again == schema.features
