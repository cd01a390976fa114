"""What column names mean, and how they stay text in a spreadsheet."""

import re
import unicodedata

_TIME = (
    r"(observation|trade|utc|local|gmt|open)?(date|time|datetime|timestamp)(utc|local|gmt|ms|s)?"
)
_COUNTER = r"ds|ts|t|step|timestep|index|year|month|day|period|epoch|unix|"
_VARIABLE = (
    r"(sensor|station|series|variable|symbol|ticker|unique|item|node|site)(id|name)?|id|name"
)
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def key(name: object) -> str:
    """Without case, spaces or punctuation: "<ADJ CLOSE>" gives "adjclose"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def is_time_name(name: object) -> bool:
    return re.fullmatch(_TIME, key(name)) is not None


def is_counter_name(name: object) -> bool:
    return re.fullmatch(_COUNTER, key(name)) is not None


def is_variable_name(name: object) -> bool:
    return re.fullmatch(_VARIABLE, key(name)) is not None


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
