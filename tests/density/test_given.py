"""`sample` conditions on any of a set's own columns and on its size, and says when those lie outside the data."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_setflow as sf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*outside the data")]

NAMES = np.array(["steel", "paper", "glass", "wool", "salt", "tea"])


def firms(count):
    """A firm's code fixes its name and moves its age. Its staff follows its age, and so does its number of years."""
    rng = np.random.default_rng(0)
    code = rng.choice(6, count, p=[0.3, 0.3, 0.15, 0.1, 0.1, 0.05])
    age = rng.normal(30 + 4 * code, 5).round()
    staff = rng.normal(10 * age, 30).round()
    own = pd.DataFrame({"code": [f"c{each}" for each in code], "age": age, "name": NAMES[code], "staff": staff})
    sizes = np.clip(rng.normal(age / 4, 1).round(), 6, 13).astype(int)
    table = own.loc[own.index.repeat(sizes)].rename_axis("firm").reset_index()
    return table.assign(year=2000 + table.groupby("firm").cumcount(), sales=rng.normal(table.age, 3).round(1))


TABLE = firms(800)


@pytest.fixture(scope="module")
def model():
    return sf.SetDensity(set_column="firm", time_column="year", folds=0, max_steps=300, verbose=False).fit(TABLE)


def own_columns(table):
    sets = table.groupby("firm")
    return sets.first().assign(size=sets.size())


@pytest.fixture(scope="module")
def unconditional(model):
    return own_columns(model.sample(8000, random_state=1))


def agreement(own):
    return (NAMES[own.code.str[1].astype(int)] == own.name).mean()


def test_a_later_column_moves_the_earlier_ones_as_in_the_joint_law(model, unconditional):
    drawn = own_columns(model.sample(400, given={"name": "tea"}))
    kept = unconditional[unconditional.name == "tea"]
    assert agreement(drawn) == agreement(kept) == 1
    assert drawn.age.mean() == pytest.approx(kept.age.mean(), abs=1.2)
    assert drawn.age.mean() > unconditional.age.mean() + 8
    assert drawn.age.std() == pytest.approx(kept.age.std(), rel=0.2)


def test_each_set_may_be_given_other_columns(model, unconditional):
    given = pd.DataFrame({"staff": [450, None] * 300, "code": [None, "c3"] * 300})
    drawn = own_columns(model.sample(600, given=given))
    assert (drawn.staff[::2] == 450).all() and (drawn.code[1::2] == "c3").all()
    kept = unconditional[unconditional.staff.between(435, 465)]
    assert drawn.age[::2].mean() == pytest.approx(kept.age.mean(), abs=0.7)
    assert drawn.age[::2].std() == pytest.approx(kept.age.std(), rel=0.2)
    assert drawn.age[1::2].mean() == pytest.approx(42, abs=2)


@pytest.mark.parametrize("size", [6, 12])
def test_the_size_moves_the_own_columns(model, unconditional, size):
    drawn = own_columns(model.sample(400, size))
    assert drawn.age.mean() == pytest.approx(unconditional.age[unconditional["size"] == size].mean(), abs=0.9)
    assert drawn.age.mean() == pytest.approx(own_columns(TABLE).query("size == @size").age.mean(), abs=2.5)


def test_a_size_below_any_fitted_one_gives_the_first_rows_of_the_smallest_sets(model):
    with pytest.warns(UserWarning, match="the `size` 2 lies outside the data: the fitted sets had about 6 to 13 rows"):
        drawn = model.sample(300, 2)
    smallest = model.sample(300, 6)
    pd.testing.assert_frame_equal(own_columns(drawn).iloc[:, :4], own_columns(smallest).iloc[:, :4])
    assert (own_columns(drawn)["size"] == 2).all()
    assert (drawn.year.to_numpy() == [2000, 2001] * 300).mean() > 0.88


def test_samples_come_sorted_by_time(model):
    assert model.sample(300).groupby("firm").year.is_monotonic_increasing.all()


def test_an_export_draws_the_same_sets(model, tmp_path):
    sf.export(model, tmp_path / "1")
    served = tf.saved_model.load(str(tmp_path / "1"))
    request = {"set_numbers": np.full((3, 2), np.nan), "set_categories": [["", "tea"]] * 3, "sizes": [2] * 3}
    answer = served.signatures["table_sample"](
        **{name: tf.constant(value) for name, value in request.items()}, seed=tf.constant(3, tf.int64)
    )
    with pytest.warns(UserWarning, match="outside the data"):
        drawn = model.sample(3, 2, random_state=3, given={"name": "tea"})
    np.testing.assert_array_equal(answer["set_numbers"], own_columns(drawn)[["age", "staff"]])
    np.testing.assert_allclose(answer["numbers"], drawn[["year", "sales"]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"age": 140}, r"`given` has age=140, which lies outside the data: the fitted sets had about \d\d to \d\d,"),
        ({"age": 25, "staff": 520}, "the condition age=25, staff=520 lies outside the data"),
        ({"code": "c0", "age": 55}, "the condition code=c0, age=55 lies outside the data"),
    ],
)
def test_a_condition_outside_the_data_gets_a_warning(model, given, message):
    with pytest.warns(UserWarning, match=message):
        drawn = model.sample(3, given=given)
    assert (drawn[list(given)] == pd.Series(given)).all(axis=None)


def test_the_own_columns_of_real_sets_get_no_warning(model):
    given = own_columns(TABLE).query("25 < age < 50 and 250 < staff < 500")[["code", "age", "name", "staff"]][:100]
    assert own_columns(model.sample(100, given=given)).staff.tolist() == given.staff.tolist()
