"""What column names mean, and how they stay text in a spreadsheet."""

import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TIME = (
    r"(observation|trade|utc|local|gmt|open|mess)?(date|time|datetime|timestamp|datum)"
    r"(utc|local|gmt|ms|s)?|yyyymm(dd)?(hh)?(mm)?"
)
_COUNTER = r"ds|ts|t|step|timestep|index|year|month|day|period|epoch|unix|unnamed0"
_VARIABLE = (
    r"(sensor|station|series|variable|symbol|ticker|unique|item|node|site|device|meter|detector"
    r"|location|store)"
    r"s?(id|name|no|code|number)?|id|name"
)
_PLACE = r"(.*[\W_])?(lat|latitude|lon|long|lng|longitude|elevation|altitude)\W*"
_IDENTIFIER = rf"{_PLACE}|(.*[\W_])?(id|no|nr|number|code|cd|index|row|stn|record|unnamed: 0)\W*"
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def folded(name: object) -> str:
    """Without case, and with one spelling of each accented or wide letter."""
    return unicodedata.normalize("NFKC", str(name)).casefold()


def key(name: object) -> str:
    """Without case, spaces or punctuation: "<ADJ CLOSE>" gives "adjclose"."""
    return re.sub(r"[\W_]", "", folded(name))


def is_time_name(name: object) -> bool:
    return re.fullmatch(_TIME, key(name)) is not None


def is_counter_name(name: object) -> bool:
    return name == "" or re.fullmatch(_COUNTER, key(name)) is not None


def is_variable_name(name: object) -> bool:
    return re.fullmatch(_VARIABLE, key(name)) is not None


def is_place_name(name: object) -> bool:
    return re.fullmatch(_PLACE, str(name), re.IGNORECASE) is not None


def is_identifier_name(name: object) -> bool:
    is_listed = re.fullmatch(_IDENTIFIER, str(name), re.IGNORECASE) is not None
    return is_listed or name in ("", "#") or is_variable_name(name)


def listed(names: Any, most: int = 8) -> str:
    quoted = [repr(label(name)[:60]) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def label(name: object) -> str:
    """A column's name as one text, also if it has two levels."""
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)


def named(names: Any, wanted: str, option: str) -> Any:
    """The one of `names` that the user means by `wanted`, in any letter case."""
    found = [name for name in names if label(name) == wanted]
    found = found or [name for name in names if key(name) == key(wanted)]
    if len(found) != 1:
        raise ValueError(f"{option} is {wanted!r}, but the choices are {listed(found or names)}")
    return found[0]


def matched(labels: Any, names: Any) -> NDArray[np.intp]:
    """Each label's place among the names, or -1. Where no name is spelt alike, letter case does not
    count, nor do the leading zeros that a spreadsheet drops."""

    def loose(text: str) -> str:
        return re.sub(r"^0+(?=\d+$)|(?<=\d)\.0$", "", folded(unescaped(text)))

    exact = {str(name): i for i, name in enumerate(names)}
    alike = {loose(name): i for name, i in exact.items()}
    places = (exact[x] if x in exact else alike.get(loose(x), -1) for x in map(str, labels))
    return np.fromiter(places, np.intp)


def only_table(names: list[str], sheet: str | None) -> str:
    """Of those in one file."""
    if sheet is not None:
        return str(named(names, str(sheet), "sheet"))
    if len(names) != 1:
        several = f"several tables, {listed(names)}; choose one with sheet= (--sheet)"
        raise ValueError(f"it holds {several if names else 'no table'}")
    return names[0]


def escaped(name: object) -> str:
    """A leading apostrophe stops a spreadsheet from running the name as a formula."""
    text = str(name)
    return f"'{text}" if text.lstrip("' ").startswith(_FORMULA_START) else text


def unescaped(text: str) -> str:
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return text[1:] if text.startswith("'") and escaped(text[1:]) == text else text


def symbol_of(stem: str) -> str:
    """A bar file's name without MetaTrader's time frame and date range."""
    frame = r"(?:[MHDW]\d{1,2}|MN1?|Daily|Weekly|Monthly)"
    for pattern in (rf"(.+?)[_ ,-]{frame}(?:_\d+)*", rf"([A-Z]{{6}})(?:{frame}|\d+)"):
        if found := re.fullmatch(pattern, stem, re.IGNORECASE):
            return found[1]
    return stem
