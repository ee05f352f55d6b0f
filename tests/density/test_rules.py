"""A table's rules, from `fit` to every answer, the file and the export."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_setflow as sf

FOUND = ["year steps by 1", "total = food + rent", "code fixes name", "name fixes code"]


def budgets():
    rng = np.random.default_rng(0)
    sizes = rng.integers(3, 7, 80)
    owner = np.repeat(np.arange(80), sizes)
    first = rng.integers(2000, 2010, 80)
    table = pd.DataFrame({"home": owner, "total": 0.0})
    table["year"] = first[owner] + table.groupby("home").cumcount()
    table["last"] = (first + sizes + rng.integers(-1, 3, 80))[owner]
    table["food"] = rng.normal(300, 40, len(table)).round(2)
    table["rent"] = (rng.normal(900, 200, 80)[owner] + rng.normal(0, 30, len(table))).round(2)
    table["total"] = (table.food + table.rent).round(2)
    kinds = rng.integers(4, size=len(table))
    return table.assign(code=np.array(list("abcd"))[kinds], name=np.array(["ash", "beech", "cedar", "date"])[kinds])


@pytest.fixture(scope="module")
def model():
    rules = ["Year <= last", "food >= 100"]
    return sf.SetDensity(set_column="home", time_column="year", rules=rules, max_steps=5, folds=0).fit(budgets())


def assert_rules_hold(table):
    assert len(table) and (table.year <= table["last"]).all() and (table.food >= 100).all()
    assert (table.sort_values("year").groupby("home").year.diff().dropna() == 1).all()
    assert np.allclose(table.total, table.food + table.rent, rtol=0, atol=1e-9)
    assert (table.code == table.name.str[0]).all()


def test_rules_are_listed_with_the_declared_ones_first(model):
    assert model.rules_ == ["Year <= last", "food >= 100", *FOUND]


def test_samples_keep_them_also_after_a_pickle(model):
    drawn = model.sample(100)
    assert_rules_hold(drawn)
    restored = pickle.loads(pickle.dumps(model))
    assert restored.rules_ == model.rules_ and restored.rules == model.rules
    assert restored._density.model.rulebook == model._density.model.rulebook


@pytest.mark.slow
def test_a_condition_that_leaves_no_room_is_refused():
    table = budgets().drop(columns=["code", "name", "total"]).assign(first=lambda table: table["last"] - 8)
    rules = ["first <= year", "year <= last", "year steps by 1"]
    model = sf.SetDensity(set_column="home", rules=rules, drop_rules="all", max_steps=1, folds=0).fit(table)
    assert model.rules_ == rules
    with pytest.warns(UserWarning, match="outside the data"), pytest.raises(ValueError, match=r"leave no room.*year"):
        model.sample(1, size=5, given={"first": 2004, "last": 2006})


def with_gaps():
    table = budgets().head(60)
    cells = ["total", "food", "rent", "code", "name"]
    table[cells] = table[cells].mask(np.random.default_rng(0).random((60, 5)) < 0.4)
    return table


def test_filled_rows_keep_them(model):
    assert_rules_hold(model.fill(with_gaps()))
    assert_rules_hold(model.fill(with_gaps(), draws=1))


@pytest.mark.parametrize("method", ["complete", "forecast"])
def test_new_rows_past_a_sets_last_year_are_left_out(model, method):
    table = budgets().query("home < 20")
    with pytest.warns(UserWarning, match="new rows are left out, since they would break a rule: Year <= last"):
        new = getattr(model, method)(table, 2)
    assert_rules_hold(pd.concat([table, new[table.columns]]))
    room = (table["last"] - table.year).groupby(table.home).min()
    assert len(new) == room.clip(upper=2).sum()


def test_anomalies_name_the_rule_and_score_its_row(model):
    table = budgets().query("home < 20").assign(home=lambda table: table.home + 100)
    table.loc[5, "total"] += 0.01
    table.loc[30, "name"] = "beech" if table.name[30] == "ash" else "ash"
    found = model.anomalies(table)
    named = found.entities.broken_rules[found.entities.broken_rules != ""]
    assert named.to_dict() == {5: "total = food + rent", 30: "code fixes name; name fixes code"}
    assert set(found.sets.set[found.sets.broken_rules != ""]) == set(table.home[[5, 30]])
    assert np.isfinite(found.sets.log_prob).all()
    assert set(found.entities.log_prob.nsmallest(2).index) == {5, 30}


def test_a_declared_rule_that_the_data_breaks_names_the_row():
    table = budgets()
    table.loc[7, "total"] += 1
    with pytest.raises(ValueError, match=r"'total = food \+ rent' is broken in 1 of \d+ rows, such as row 7"):
        sf.SetDensity(set_column="home", rules="total = food + rent").fit(table)


def test_a_declared_rule_that_no_model_can_keep_is_refused():
    table = budgets()
    table["place"] = table.groupby("home").food.rank()
    with pytest.raises(ValueError, match=r"cannot keep the rule 'place counts from 1'.*along 'year'"):
        sf.SetDensity(set_column="home", time_column="year", rules="place counts from 1").fit(table)


@pytest.mark.slow
def test_the_export_keeps_them_as_python_does(model, tmp_path):
    sf.export(model, tmp_path / "1")
    served = tf.saved_model.load(str(tmp_path / "1")).signatures
    numbers = ["total", "year", "food", "rent"]
    own = tf.fill([30, 1], np.float64(np.nan))
    drawn = served["table_sample"](sizes=tf.zeros(30, tf.int32), seed=tf.constant(0, tf.int64), set_numbers=own)
    assert np.allclose(drawn["numbers"], model.sample(30)[numbers])

    table = with_gaps().query("home == 1")
    filled = served["fill"](
        numbers=tf.constant(table[numbers].to_numpy()[None]),
        categories=tf.constant(table[["code", "name"]].fillna("").to_numpy(str)[None]),
        set_numbers=tf.constant([[table["last"].iloc[0]]], tf.float64),
        sizes=tf.constant([len(table)]),
    )
    expected = model.fill(table)
    assert np.allclose(filled["numbers"][0], expected[numbers])
    assert filled["categories"][0].numpy().astype(str).tolist() == expected[["code", "name"]].to_numpy().tolist()
