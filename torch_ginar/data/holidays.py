"""Recurring holidays, learned from the working days on which a table has no rows."""

import pandas as pd

_RECENT = 5  # a rule must have held this many times in a row, or every time
_LEAST = 2


def _rules(days: pd.DatetimeIndex) -> list[pd.Index]:
    """Each day's name under each kind of rule, the most specific kind first."""
    easter = {year: pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in set(days.year)}
    month, weekday = days.month.astype(str), days.day_of_week.astype(str)
    weeks_left = (days.days_in_month - days.day) // 7
    return [
        "date " + month + "-" + days.day.astype(str),
        "easter " + (days - pd.DatetimeIndex(days.year.map(easter))).days.astype(str),
        "from start " + month + "-" + weekday + "-" + ((days.day - 1) // 7).astype(str),
        "from end " + month + "-" + weekday + "-" + weeks_left.astype(str),
    ]


def learn_holidays(present: pd.DatetimeIndex, absent: pd.DatetimeIndex) -> list[str]:
    """The rules that explain the `absent` days and that no recent `present` day breaks."""
    days = pd.DatetimeIndex(present.union(absent))
    closed = days.isin(absent)
    unexplained = closed.copy()
    learned: list[str] = []
    for rule in _rules(days):
        record = pd.DataFrame({"rule": rule, "closed": closed, "new": unexplained})
        recent = record.groupby("rule").tail(_RECENT).groupby("rule")
        holds = recent["closed"].all() & (recent["new"].sum() >= _LEAST)
        learned += list(holds.index[holds])
        unexplained &= ~rule.isin(learned)
    return learned


def is_holiday(days: pd.DatetimeIndex, holidays: list[str]) -> list[bool]:
    known = set(holidays)
    return [not known.isdisjoint(names) for names in zip(*_rules(days), strict=True)]
