import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar

from torch_ginar.data.calendars import calendar_from_record, infer_calendar


def hours(weeks, keep):
    index = pd.date_range("2024-01-01", periods=168 * weeks, freq="h")
    return index[keep(index)]


REGULAR = {
    "minutes": pd.date_range("2024-01-01", periods=300, freq="5min"),
    "days": pd.date_range("2024-01-01", periods=60),
    "working days": pd.bdate_range("2024-01-01", periods=60),
    "two weekends": pd.bdate_range("2024-01-01", periods=21),
    "weeks": pd.date_range("2024-01-01", periods=60, freq="W"),
    "month starts": pd.date_range("2020-01-01", periods=60, freq="MS"),
    "month ends": pd.date_range("2020-01-01", periods=60, freq="ME"),
    "last working days": pd.date_range("2020-01-01", periods=60, freq="BME"),
    "quarters": pd.date_range("2000-01-01", periods=60, freq="QE"),
    "years": pd.date_range("1950-01-01", periods=60, freq="YS"),
    "office hours": hours(3, lambda t: (t.day_of_week < 5) & (t.hour >= 9) & (t.hour < 16)),
    "currency market": hours(7, lambda t: (t + pd.Timedelta(hours=2)).day_of_week < 5)[:-3],
    "clock goes back": pd.date_range("2024-10-20", "2024-10-27 05:00", freq="h", tz="Europe/Rome"),
    "local midnights": pd.date_range("2024-03-01", periods=36, tz="Europe/Rome"),
    "numbers": pd.Index(range(0, 300, 5)),
}


@pytest.mark.parametrize("name", REGULAR)
def test_the_next_rows_follow_the_tables_own_calendar(name):
    past, future = REGULAR[name][:-10], REGULAR[name][-10:]
    calendar = calendar_from_record(infer_calendar(past).as_record())
    assert len(calendar.absent(past)) == 0
    assert list(calendar.following(past, 10)) == list(future)


@pytest.mark.parametrize("name", sorted(REGULAR.keys() - {"two weekends", "office hours"}))
def test_an_absent_stretch_is_missing_data(name):
    index = REGULAR[name]
    gappy = index.delete(list(range(15, 23)))
    assert list(infer_calendar(gappy).absent(gappy)) == list(index[15:23])


def test_rows_lost_at_random_close_no_hours():
    index = hours(5, lambda t: np.random.default_rng(0).random(len(t)) < 0.6)
    assert infer_calendar(index).closed == []


def test_holidays_are_neither_missing_nor_forecast():
    day = pd.offsets.CustomBusinessDay(calendar=USFederalHolidayCalendar())
    index = pd.date_range("2012-01-01", "2018-12-31", freq=day)
    past = index[index < "2018-11-20"]
    calendar = infer_calendar(past)
    # Only the days that stand in for a holiday on a weekend follow no rule.
    moved = ["2012-11-12", "2015-07-03", "2016-12-26", "2017-01-02", "2017-11-10", "2018-11-12"]
    assert list(calendar.absent(past)) == list(pd.to_datetime(moved))
    assert list(calendar.following(past, len(index) - len(past))) == list(index[len(past) :])


def test_jitter_adds_no_rows():
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(0, 20, 300), "s")
    index = REGULAR["minutes"] + jitter
    assert len(infer_calendar(index).absent(index)) == 0


def test_a_stray_timestamp_is_refused_at_once():
    index = pd.date_range("2024-01-01", periods=100, freq="s").insert(0, pd.Timestamp("1970-01-01"))
    with pytest.raises(ValueError, match="gap from 1970-01-01"):
        infer_calendar(index).absent(index)
