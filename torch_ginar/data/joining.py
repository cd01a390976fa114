"""Several files as one table: they continue each other, add variables, or are a sensor each."""

from collections import Counter
from itertools import pairwise
from pathlib import PurePath

import numpy as np
import pandas as pd

from . import limits
from .messages import warn
from .options import ReadOptions
from .reshape import STATION

Part = tuple[PurePath, pd.DataFrame]


def joined(parts: list[Part], options: ReadOptions) -> pd.DataFrame:
    _check_alike(parts)
    per_file = options.evidence.get("per_file") if options.per_file is None else options.per_file
    if per_file is None and _are_sensors([table for _, table in parts]):
        per_file = options.evidence["per_file"] = True
        if options.repeats is not None:
            warn(
                "the files cover the same times with other values, so each is taken for a sensor; "
                "per_file=False (--no-per-file) merges them by repeats"
            )
    if per_file:
        parts = _named_apart(parts)
    if len(parts) == 1:
        return parts[0][1]
    tables = [table for _, table in parts]
    if len({table.columns.nlevels for table in tables}) > 1:
        raise ValueError(
            "some files have one level of names and some two; choose a field (--field)"
        )
    zones = {str(getattr(table.index, "tz", None)): table.index for table in tables}
    if (
        len(zones) > 1
    ):  # a file that spans a clock change knows the zone better than one that does not
        zone = max(zones, key=lambda name: "/" in name)
        tables = [table.tz_convert(zones[zone].tz) for table in tables]  # type: ignore[attr-defined]
    index = tables[0].index.append([table.index for table in tables[1:]]).unique().sort_values()
    columns = tables[0].columns.append([table.columns for table in tables[1:]]).unique()
    if columns.nlevels > 1:
        columns = columns[np.argsort(pd.factorize(columns.get_level_values(0))[0], kind="stable")]
    limits.check_table(len(index), len(columns))
    merged = np.full((len(index), len(columns)), np.nan)
    counts = np.zeros(merged.shape, np.int32)
    for (path, _), table in zip(parts, tables, strict=True):
        place = np.ix_(index.get_indexer(table.index), columns.get_indexer(table.columns))
        old, new = merged[place], table.to_numpy()
        clash = (old != new) & ~np.isnan(old) & ~np.isnan(new)
        if options.repeats is None and clash.any():
            row, column = np.argwhere(clash)[0]
            raise ValueError(
                f"{path}: it repeats {table.index[row]} for {table.columns[column]!r} with another "
                "value. If each file is another sensor, give per_file=True (--per-file); otherwise "
                "settle repeated timestamps with repeats='first', 'last' or 'mean' (--repeats)"
            )
        counts[place] += ~np.isnan(new)
        settled = old + (new - old) / counts[place].clip(1) if options.repeats == "mean" else old
        settled = new if options.repeats == "last" else settled
        merged[place] = np.where(clash, settled, np.where(np.isnan(old), new, old))
    return pd.DataFrame(merged, index.rename(tables[0].index.name), columns, copy=False)


def _check_alike(parts: list[Part]) -> None:
    def kind(index: pd.Index) -> str:
        if not isinstance(index, pd.DatetimeIndex):
            return "numbered rows" if index.dtype.kind in "iuf" else "labelled rows"
        return "times without a zone" if index.tz is None else "times with a zone"

    for (_, earlier), (path, table) in pairwise(parts):
        if kind(earlier.index) != kind(table.index):
            raise ValueError(
                f"{path}: it has {kind(table.index)}, but the files before it {kind(earlier.index)}"
            )


def _are_sensors(tables: list[pd.DataFrame]) -> bool:
    """Whether two files give other values for the same names over most of their time."""
    if len({table.attrs[STATION] for table in tables if STATION in table.attrs}) > 1:
        return True
    for first, second in pairwise(tables):
        shared = first.columns.intersection(second.columns)
        if shared.empty or first.index.dtype.kind not in "M":
            continue
        start, end = max(first.index[0], second.index[0]), min(first.index[-1], second.index[-1])
        both = [table.loc[start:end, shared] for table in (first, second)]
        if max(len(both[0]) / len(first), len(both[1]) / len(second)) <= 0.5 or start >= end:
            continue
        ours, theirs = both[0].align(both[1], "inner")
        compared = (ours.notna() & theirs.notna()).to_numpy()
        if not compared.any():
            return ours.empty  # each on its own clock
        if (ours != theirs).to_numpy()[compared].mean() > 0.5:
            return True
    return False


def _named_apart(parts: list[Part]) -> list[Part]:
    """After the station in each file, or the file, or else its folder."""
    stems = Counter(path.stem for path, _ in parts)
    found = []
    for path, table in parts:
        own = path.stem if stems[path.stem] == 1 else path.parent.name
        name = table.attrs.get(STATION, own)
        if table.columns.nlevels > 1:
            raise ValueError(f"{path}: with a sensor in each file, choose one field (--field)")
        pairs = pd.MultiIndex.from_product([table.columns, [name]])
        found.append((path, table.set_axis(pairs if len(pairs) > 1 else [name], axis=1)))
    return found
