"""Dates and times are read as they are meant, and new ones are written as their neighbours are."""

import numpy as np
import pytest

from tfp_setflow.columns import dates


def texts(*cells):
    return np.array(cells, object)


def moments(*cells):
    return np.array(cells, "datetime64[s]")


def read(cells, **options):
    return dates.parse(cells, "it", dates.day_first(cells, "it"), **options)


@pytest.mark.parametrize(
    "clock",
    [
        *(
            f"09:00{zone}"
            for zone in (" UTC+02:00", " UTC+2", " GMT+0200", " utc +02", " (UTC+02:00)", "+02", " +0200")
        ),
        *(f"09:00:00{zone}" for zone in (".250+02:00", " CEST", " Europe/Berlin", "+02:00[Europe/Berlin]")),
        "09:00:00 +0200 CEST",
        "09:00:00 GMT+0200 (Central European Summer Time)",
        *("07:00Z", "07:00 UTC", "7:00 a.m. GMT", "12:30 PM UTC+5:30", "03:00 EDT", "02:00 UTC-05:00", "02:00\u221205"),
    ],
)
def test_every_spelling_of_a_zone_gives_the_same_moment(clock):
    cells = texts(f"2023-07-20 {clock}", f"Thu, 20 Jul 2023 {clock}", f"7/20/2023, {clock}")
    assert dates.are_dates(cells)
    np.testing.assert_array_equal(read(cells), moments(*3 * ["2023-07-20T07:00"]))


def test_a_time_of_day_with_a_zone_is_moved_to_utc():
    cells = texts("09:00 UTC+02:00", "1:00+02:00", "12:15 AM", "")
    assert dates.are_times(cells)
    assert not any(dates.are_times(texts(other)) for other in ("14:30 min", "24:00", "09:00-10:00", "9:00 - 10:00"))
    np.testing.assert_array_equal(dates.parse_times(cells, "it", str) / 3600, [7, 23, 0.25, np.nan])


@pytest.mark.parametrize(("zone", "cause"), [("IST", "stands for several zones"), ("Mars/Gale", "is not known")])
def test_a_zone_is_not_guessed(zone, cause):
    with pytest.raises(ValueError, match=f"row 1 has '2023-07-20 09:00 {zone}', whose zone {cause}"):
        read(texts("", f"2023-07-20 09:00 {zone}"))


def test_every_year_of_four_digits_is_read():
    cells = texts("9999-12-31", "31.12.9999 23:59:59", "0001-01-01", "1 Jan 1600", "")
    assert dates.are_dates(cells)
    expected = moments("9999-12-31", "9999-12-31T23:59:59", "0001-01-01", "1600-01-01", "NaT")
    np.testing.assert_array_equal(read(cells), expected)


@pytest.mark.parametrize(("first", "last"), [(1955, 1994), (1931, 2008), (1925, 1960), (1995, 2026), (1927, 2023)])
def test_years_of_two_digits_stay_together_and_later_tables_agree(first, last):
    years = range(first, last + 1)
    cells = texts(*(f"12/24/{year % 100:02}" for year in years))
    expected = moments(*(f"{year}-12-24" for year in years))
    first_year = dates.first_year_of(cells)
    np.testing.assert_array_equal(read(cells, first_year=first_year), expected)
    np.testing.assert_array_equal(read(cells[:1], first_year=first_year), expected[:1])


def test_years_in_full_give_the_century_of_the_others():
    assert read(texts("12/24/66", "12/24/94"))[0] == np.datetime64("1966-12-24")
    first_year = dates.first_year_of(texts("1/13/1912", "1/13/1921", "12/31/9999"))
    assert read(texts("1/13/15"), first_year=first_year)[0] == np.datetime64("1915-01-13")


@pytest.mark.parametrize(
    ("examples", "is_day_first", "expected"),
    [
        (["1/13/55", "", "12/24/66"], False, "3/5/04"),
        (["13/01/2023"], True, "05/03/2004"),
        (["20.10.2023 14:30"], True, "05.03.2004 07:08"),
        (["2023-03-01T09:34:00.250+02:00"], None, "2004-03-05T09:08:09.000+02:00"),
        (["2004-01-01 09:00+01:00", "2004-07-01 09:00+02:00"], None, "2004-03-05 08:08+01:00"),
        (["2023-07-01 09:00 Europe/Berlin"], None, "2004-03-05 08:08 Europe/Berlin"),
        (["2023-07-01", "2023-07-02 09:00:01"], None, "2004-03-05 07:08:09"),
        (["Thu, 20 Jul 2023 23:00:00 EST"], None, "Fri, 05 Mar 2004 02:08:09 EST"),
        (["October 2, 2023 6:00 pm"], None, "March 5, 2004 7:08 am"),
        (["02-OCT-23"], None, "05-MAR-04"),
        (["9:30 PM"], None, "7:08 AM"),
        (["01/01/2023"], None, "2004-03-05"),
        (["", "NA"], None, "2004-03-05 07:08:09"),
    ],
)
def test_a_new_date_is_written_like_its_neighbours(examples, is_day_first, expected):
    assert list(dates.written_like(moments("2004-03-05T07:08:09", "NaT"), examples, is_day_first)) == [expected, ""]


@pytest.mark.parametrize("example", ["1/13/55 1:02:03 AM", "13.01.55 01:02:03 UTC-03:30", "13 May 1955 01:02:03 CET"])
def test_what_is_written_reads_back(example):
    drawn = np.random.default_rng(0).integers(-(10**10), 10**10, 200).astype("datetime64[s]")
    written = dates.written_like(drawn, [example], dates.day_first(texts(example), "it"))
    np.testing.assert_array_equal(read(texts(example, *written))[1:], drawn)
