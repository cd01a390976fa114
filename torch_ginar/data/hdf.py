"""A frame in pandas' fixed HDF5 format. pandas' own reader would unpickle its attributes."""

import re
from typing import IO, Any

import pandas as pd

from . import limits
from .names import only_table


def read_hdf(file: IO[bytes], sheet: str | None) -> pd.DataFrame:
    import h5py

    def member(group: Any, name: str) -> Any:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"it has no {name!r}; save the frame with to_hdf(format='fixed')")
        return group[name]

    def array(name: str) -> Any:
        found = member(frame, name)
        if found.dtype.kind not in "biufS" or found.external or found.is_virtual:
            raise ValueError(f"its {name!r} is pickled or lies in another file, and is not read")
        limits.check_cells(found.size)
        limits.check_file(found.nbytes)
        return found

    def attribute(node: Any, name: str) -> str:
        value = node.attrs.get(name, b"")
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    def labels(name: str) -> pd.Index:
        node = array(name)
        values, kind = node[()], attribute(node, "kind")
        if kind.startswith("datetime64"):
            return times(node, values, kind)
        return pd.Index([each.decode() for each in values] if kind == "string" else values)

    def times(node: Any, values: Any, kind: str) -> pd.DatetimeIndex:
        unit = re.search(r"\[(\w+)", kind)
        found = pd.DatetimeIndex(values.astype(f"M8[{unit[1] if unit else 'ns'}]"))
        if (zone := attribute(node, "tz")) in ("", "N."):  # a pickled None
            return found
        # Other zones are pickled, and stay in UTC.
        is_named = re.fullmatch(r"[A-Za-z_]+(/[\w+-]+)*", zone)
        return found.tz_localize("UTC").tz_convert(zone if is_named else "UTC")

    with h5py.File(file) as store:
        frame = member(store, only_table(list(store), sheet and sheet.lstrip("/")))
        if not isinstance(frame, h5py.Group):
            raise ValueError("it holds an array, and not a pandas frame")
        limits.check_table(array("axis1").size, array("axis0").size)
        blocks = [f"block{number}" for number in range(int(frame.attrs["nblocks"]))]
        limits.check_cells(sum(array(f"{block}_values").size for block in blocks))
        parts = []
        for block in blocks:
            node = array(f"{block}_values")
            kind = attribute(node, "value_type")
            values = node[()] if node.attrs.get("transposed", True) else node[()].T
            names = labels(f"{block}_items")
            if kind.startswith("datetime64"):
                columns = values.reshape(-1, len(names)).T
                values = {
                    name: times(node, each, kind) for name, each in zip(names, columns, strict=True)
                }
            parts.append(pd.DataFrame(values, columns=names))
        table = pd.concat(parts, axis=1)[labels("axis0")].rename(columns=str)
        index = labels("axis1")
        return table.set_axis(index.rename("time") if index.dtype.kind == "M" else index)
