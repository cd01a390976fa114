"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_MISSING = {
    *("", ".", "..", ":", "?", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"),
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "n/e", "nan", "null", "none"),
    *("no data", "nodata"),
}
_FLAGS = {"true": 1.0, "false": 0.0}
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
    text = re.sub(r"^([-+(]?)[$€£¥] ?(?=[-\d.])|(?<=\d) ?[%$€£¥](?=\)?$)", r"\1", text)
    return re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text)  # negatives as accountants write them


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def is_number(cell: str) -> bool:
    text = _tidied(cell)
    return any(grammar.fullmatch(text) for grammar in _GRAMMARS.values())


def is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().casefold() in _FLAGS


def missing_spellings(markers: Sequence[str]) -> list[str]:
    """For a parser that knows no letter case."""
    cases = (str.lower, str.upper, str.title)
    return [*{case(text) for text in _MISSING for case in cases}, "NaN", *markers]


def plain_pattern(decimal: str) -> str:
    """The numbers that need no tidying."""
    return rf"^-?[0-9]+([{decimal}][0-9]+)?([eE][-+]?[0-9]+)?$"


def decimal_votes(cells: Iterable[str], separator: str | None) -> tuple[dict[str, int], str | None]:
    """For each mark, the cells that only it can explain; and a cell that both can."""
    votes, doubtful = {".": 0, ",": 0}, None
    for text in map(_tidied, cells):
        if "." in text or "," in text:
            marks = [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(text)]
            if len(marks) == 1:
                votes[marks[0]] += 1
                if votes[marks[0]] > 1000:
                    break
            elif marks and (separator == ";" or "," in text):
                doubtful = text
    return votes, doubtful


def _decimal_mark(texts: pa.Array, separator: str | None, evidence: dict[str, Any]) -> str:
    marked = texts.filter(pc.match_substring_regex(texts, r"\d[.,]|[.,]\d"))
    votes, doubtful = decimal_votes((text.as_py() for text in marked), separator)
    if any(votes.values()):
        evidence["decimal"] = "," if votes[","] > votes["."] else "."
    elif doubtful is None:
        return "."
    elif "decimal" not in evidence:
        # Three decimals throughout would have written 987 as 987,000.
        if separator == "," and pc.any(pc.match_substring_regex(texts, r"^-?[1-9]\d\d$")).as_py():
            return "."
        raise ValueError(
            f"{doubtful!r} may have a decimal mark or a thousands separator; "
            "settle it with decimal='.' or ',' (--decimal)"
        )
    return str(evidence["decimal"])


def _parsed(texts: pa.Array, decimal: str, markers: Sequence[str]) -> NDArray[np.float64]:
    """Infinite for a text that is neither a number nor missing."""
    grammar, absent = _GRAMMARS[decimal], {marker.strip().casefold() for marker in markers}
    to_plain = str.maketrans({",": ".", ".": None} if decimal == "," else {",": None})

    def number(cell: str) -> float:
        if is_missing(cell) or cell.strip().casefold() in absent:
            return np.nan
        text = _tidied(cell)
        if grammar.fullmatch(text):
            return float(text.translate(to_plain))
        return np.nan if is_missing(text) else _FLAGS.get(text.casefold(), np.inf)

    is_plain = pc.match_substring_regex(texts, plain_pattern(decimal))
    plain = is_plain.to_numpy(zero_copy_only=False)
    values = np.empty(len(texts))
    values[plain] = pc.replace_substring(texts.filter(is_plain), ",", ".").cast(pa.float64())
    values[~plain] = [number(cell) for cell in texts.filter(pc.invert(is_plain)).to_pylist()]
    return values


def _marked(values: NDArray[np.float64], markers: Sequence[str]) -> NDArray[np.bool_]:
    """A fill value such as 9.96921e36 is spelt with few digits, or has been through float32."""
    found = np.zeros(values.shape, bool)
    for number in pd.to_numeric(pd.Series(markers).str.replace(",", "."), errors="coerce").dropna():
        if np.isinf(number) or (abs(number) < 1e15 and number % 1 == 0):
            found |= values == number
        else:
            found |= np.abs(values - number) <= abs(number) * (1e-7 if abs(number) < 1e15 else 1e-3)
    return found


def as_text(column: pd.Series) -> tuple[NDArray[np.intp], pa.Array]:
    """Each cell's place among the distinct texts, or -1 if it is empty; and those texts."""
    codes, distinct = pd.factorize(column)
    is_text = isinstance(distinct.dtype, pd.StringDtype)
    texts = pa.array(distinct.array if is_text else [*map(str, distinct)], pa.large_string())
    return codes, texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def to_numbers(
    cells: pd.DataFrame,
    decimal: str | None,
    separator: str | None,
    markers: Sequence[str] = (),
    evidence: dict[str, Any] | None = None,
) -> pd.DataFrame:
    """float64, with NaN for missing and for `markers`. The index names the rows in an error."""
    is_text = np.array([dtype.kind not in "biuf" for dtype in cells.dtypes.to_numpy()], bool)
    if not is_text.any():
        values = cells.astype(float).to_numpy()
        values = (
            values.copy() if min(values.strides) < 0 else values
        )  # torch takes no reversed view
    else:
        values = np.empty(cells.shape, order="F")
        values[:, ~is_text] = cells.loc[:, ~is_text].to_numpy(float, na_value=np.nan)
        columns = {i: as_text(cells.iloc[:, i]) for i in np.flatnonzero(is_text).tolist()}
        texts = pa.concat_arrays([distinct for _, distinct in columns.values()])
        decimal = decimal or _decimal_mark(texts, separator, {} if evidence is None else evidence)
        numbers, first = _parsed(texts, decimal, markers), 0
        for column, (codes, distinct) in columns.items():
            values[:, column] = np.append(numbers[first : first + len(distinct)], np.nan)[codes]
            first += len(distinct)
    if markers:
        values = np.where(_marked(values, markers), np.nan, values)
    if np.isinf(values).any():
        wrong = np.argwhere(np.isinf(values))
        row, column = wrong[0]
        more = f" ({len(wrong) - 1:,} more cells are not either)" if len(wrong) > 1 else ""
        raise ValueError(
            f"{str(cells.iat[row, column])[:60]!r} in column {str(cells.columns[column])!r} at row "
            f"{cells.index[row]} is not a finite number{more}. If it means missing, list it in "
            "read_table's na_values (--na-values)"
        )
    return pd.DataFrame(values, cells.index, cells.columns, copy=False)
