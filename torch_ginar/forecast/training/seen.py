"""Recognising the rows that a model has learned from, with or without times."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ..records import Record

Hashes = NDArray[np.uint64]

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LONGEST_RUN = 256
_BLOCK_CELLS = 1_000_000


def row_hashes(table: pd.DataFrame) -> Hashes:
    """Of the values in float32, so that a cast changes nothing."""
    values = table.to_numpy()
    factors = pd.util.hash_array(np.arange(1, values.shape[1] + 1)) | np.uint64(1)
    found = [np.empty(0, np.uint64)]
    for block in np.array_split(values, max(values.size // _BLOCK_CELLS, 1)):
        with np.errstate(over="ignore"):
            rounded = np.where(np.isnan(block), np.nan, block + 0).astype(np.float32)
        found.append((rounded.view(np.uint32) * factors).sum(1, dtype=np.uint64))
    return pd.util.hash_array(np.concatenate(found))


@dataclass
class Seen:
    until: int | None = None  # of rows with times: the last one, in nanoseconds
    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))  # of numbered rows
    width: int | None = None  # the columns that they are of; variables may be added later

    def add(self, table: pd.DataFrame) -> None:
        if isinstance(table.index, pd.DatetimeIndex):
            last = table.index[-1].as_unit("ns").value
            self.until = last if self.until is None else max(self.until, last)
        else:
            self.width = self.width or table.shape[1]
            self.hashes = np.concatenate([self.hashes, row_hashes(table.iloc[:, : self.width])])

    def save(self, record: Record) -> None:
        record.groups["rows"]["hashes"] = torch.from_numpy(self.hashes.view(np.int64))
        record.notes |= {"seen_until": self.until, "seen_width": self.width}

    @classmethod
    def load(cls, record: Record, recent: pd.DataFrame) -> "Seen":
        seen = cls(until=record.notes.get("seen_until"), width=record.notes.get("seen_width"))
        if "hashes" in record.groups["rows"]:
            seen.hashes = record.groups["rows"]["hashes"].numpy().view(np.uint64)
        else:  # before version 3
            seen.add(recent)
        return seen

    def covers(self, index: pd.DatetimeIndex) -> NDArray[np.bool_]:
        return index.as_unit("ns").asi8 <= (-np.inf if self.until is None else self.until)

    def rows_recognised(self, table: pd.DataFrame) -> int:
        """Up to and with the table's last row that has been seen."""
        return self._last_match(table)[0]

    def rows_after(self, table: pd.DataFrame) -> int:
        """How many rows the model has seen after the table's last one."""
        count, place = self._last_match(table)
        return len(self.hashes) - place if count == len(table) else 0

    def _last_match(self, table: pd.DataFrame) -> tuple[int, int]:
        """Where it ends, in the table and among the seen rows.

        Rows of counts repeat by chance, so runs are compared, twice as long as the shortest
        that hardly ever come twice among the seen rows.
        """
        ours, theirs, length = self.hashes, row_hashes(table.iloc[:, : self.width]), 1
        is_enough = False
        while not is_enough and 2 * length <= min(len(self.hashes), len(table), _LONGEST_RUN):
            is_enough = pd.Index(ours).duplicated().mean() < 0.002
            ours, theirs = (runs[:-length] * _MIXER + runs[length:] for runs in (ours, theirs))
            length *= 2
        if not is_enough:  # a short or dull table can only be matched to the last rows seen
            places = np.flatnonzero(theirs == ours[-1:]) if len(ours) else np.empty(0, int)
            if len(places) or length < _LONGEST_RUN // 4:
                return (int(places[-1]) + length, len(self.hashes)) if len(places) else (0, 0)
        matches = np.flatnonzero(np.isin(theirs, ours))
        if len(matches) == 0:
            return 0, 0
        place = np.flatnonzero(ours == theirs[matches[-1]])[-1]
        return int(matches[-1]) + length, int(place) + length
