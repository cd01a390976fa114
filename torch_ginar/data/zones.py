"""Time zones: finding one from its offsets, naming one for a checkpoint, and moving into one."""

import datetime
import re
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd

from .messages import warn

# Many zones share their offsets. These stand for the rules that most clocks follow.
_USUAL_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
)


def offsets_of(index: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    return pd.TimedeltaIndex(index.tz_localize(None) - index.tz_convert(None))


def zone_with(instants: pd.DatetimeIndex, offsets: pd.TimedeltaIndex) -> str | None:
    """A zone that has these offsets at these instants."""
    order = instants.argsort()
    changes = np.flatnonzero(offsets[order][1:] != offsets[order][:-1])[:200]
    telling = order[np.r_[0, changes, changes + 1, -1]]

    def fits(zone: str, rows: Any) -> bool:
        return bool((offsets_of(instants[rows].tz_convert(zone)) == offsets[rows]).all())

    others = sorted(name for name in zoneinfo.available_timezones() if "/" in name)
    fitting = (zone for zone in (*_USUAL_ZONES, *others) if fits(zone, telling))
    return next((zone for zone in fitting if fits(zone, slice(None))), None)


def zone_name(zone: datetime.tzinfo) -> str:
    """A name that pandas takes on any machine, for a zone of any library."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (fixed := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(fixed))
    if found := re.search(r"zoneinfo/([\w/+-]+)", repr(zone)):
        return found[1]
    days = pd.date_range("2015-01-01", "2030-01-01", tz="UTC")
    if name := zone_with(days, offsets_of(days.tz_convert(zone))):
        return name
    raise ValueError(f"the time zone {zone!r} has no standard name; convert to one that has")


def zone_from_text(text: str) -> str:
    """From `zone_name`, or from the way that pandas prints a zone, as older checkpoints have it."""
    if found := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.+)'\)", text):
        text = found[1]
    elif found := re.fullmatch(r"(tzoffset\(.*, |pytz.FixedOffset\()(-?\d+)\)", text):
        seconds = int(found[2]) * (60 if "pytz" in text else 1)
        text = str(datetime.timezone(datetime.timedelta(seconds=seconds)))
    try:
        return str(checked_zone("UTC" if text == "tzutc()" else text))
    except ValueError:
        warn(f"the saved time zone {text!r} is unknown here; using UTC")
        return "UTC"


def checked_zone(zone: Any) -> str | None:
    if zone is None:
        return None
    spellings = {name.casefold(): name for name in zoneinfo.available_timezones()}
    try:
        found = pd.DatetimeTZDtype(tz=spellings.get(str(zone).casefold(), zone)).tz
    except (KeyError, OSError, TypeError, ValueError):
        raise ValueError(
            f"timezone must be a name such as 'Europe/Berlin' or 'UTC', got {zone!r}"
        ) from None
    return zone_name(found)


def in_zone(index: pd.DatetimeIndex, zone: str, series: Any = 0) -> pd.DatetimeIndex:
    """Times without a zone are the zone's own. `series` tells apart the rows of a long table."""
    if index.tz is not None:
        return index.tz_convert(zone)
    # When the clocks go back, an hour comes twice: first in summer time.
    is_again = pd.DataFrame({"time": index, "series": series}).duplicated().to_numpy()
    is_newest_first = index[0] > index[-1]
    shifted = "shift_forward" if is_daily(index) else "NaT"
    local = index.tz_localize(zone, is_again == is_newest_first, shifted)  # type: ignore[arg-type]
    if local.hasnans:
        raise ValueError(
            f"{index[local.isna()][0]} does not exist in the timezone {zone}, whose clocks skip "
            "it. For a clock that never changes, give its offset, such as 'UTC+01:00'"
        )
    return local


def is_daily(index: pd.DatetimeIndex) -> bool:
    return bool(index.tz_localize(None).is_normalized)
