"""Numbers as people and spreadsheets write them."""

import re
import unicodedata

import numpy as np
import pandas as pd

_MISSING = {
    "",
    ".",
    "-",
    "--",
    "?",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "nan",
    "null",
    "none",
}
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def _tidied(cell: str) -> str:
    if _PLAIN.fullmatch(cell):
        return cell
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", text)
    return re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text)  # negatives as accountants write them


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def is_number(cell: str) -> bool:
    text = _tidied(cell)
    return any(grammar.fullmatch(text) for grammar in _GRAMMARS.values())


def _decimal_mark(texts: list[str], separator: str | None) -> str:
    """By the cells that only one mark can explain."""
    votes, doubtful = {".": 0, ",": 0}, None
    for text in texts:
        if "." in text or "," in text:
            marks = [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(text)]
            if len(marks) == 1:
                votes[marks[0]] += 1
                if votes[marks[0]] > 1000:
                    break
            elif marks and (separator == ";" or ("," in text and separator != ",")):
                doubtful = text
    if doubtful is not None and not any(votes.values()):
        raise ValueError(
            f"{doubtful!r} may have a decimal mark or a thousands separator; "
            "settle it with decimal='.' or ',' (--decimal)"
        )
    return "," if votes[","] > votes["."] else "."


def to_numbers(cells: pd.DataFrame, decimal: str | None, separator: str | None) -> pd.DataFrame:
    """float64, with NaN for missing. The index names the rows in an error."""
    values = np.empty(cells.shape)
    is_text = np.array([dtype.kind not in "biuf" for dtype in cells.dtypes], dtype=bool)
    values[:, ~is_text] = cells.loc[:, ~is_text].to_numpy(float, na_value=np.nan)
    if is_text.any():
        codes, distinct = pd.factorize(cells.loc[:, is_text].to_numpy(object).ravel())
        texts = [_tidied(str(cell)) for cell in distinct]
        decimal = decimal or _decimal_mark(texts, separator)
        grammar = _GRAMMARS[decimal]
        to_plain = str.maketrans({",": ".", ".": None} if decimal == "," else {",": None})

        def number(text: str) -> float:
            if grammar.fullmatch(text):
                return float(text.translate(to_plain))
            return np.nan if is_missing(text) else np.inf

        lookup = np.array([*map(number, texts), np.nan])  # an empty cell has the code -1
        values[:, is_text] = lookup[codes].reshape(len(cells), -1)
    if len(wrong := np.argwhere(np.isinf(values))):
        row, column = wrong[0]
        more = f" ({len(wrong) - 1:,} more cells are not either)" if len(wrong) > 1 else ""
        raise ValueError(
            f"{str(cells.iat[row, column])[:60]!r} in column {str(cells.columns[column])!r} at row "
            f"{cells.index[row]} is not a finite number{more}"
        )
    return pd.DataFrame(values, cells.index, cells.columns, copy=False)
