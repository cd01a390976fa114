"""What a user asks of a Forecaster or an Imputer, checked. Their docstrings describe each field."""

import inspect
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeVar

import torch

from .._checks import require_choice, require_counts, require_numbers
from ..data import limits
from ..data.names import listed
from ..data.spacing import checked_freq
from .pipeline.bounds import checked_bounds
from .pipeline.neighbours import (
    Neighbours,
    check_neighbours,
    default_batch_size,
    edges_per_variable,
)
from .pipeline.networks import NETWORKS
from .pipeline.scaling import checked_changes

AnyConfig = TypeVar("AnyConfig", bound="Config")

_SET_FROM_DATA = {
    *("num_nodes", "input_len", "horizon", "in_channels"),
    *("adjacency", "edge_index", "device"),
}
# They belong to a run or to the fitted model, and not among a checkpoint's arguments.
_UNSAVED = {
    *("settings", "model_options", "usual_batch_size", "chooses_history"),
    *("adjacency", "static_features"),
    *("device", "backend", "progress", "cuda_graph", "dtype"),
}


@dataclass(frozen=True)
class Settings:
    """Of the trainer."""

    epochs: int | None
    batch_size: int
    learning_rate: float
    max_hidden: float
    patience: int | None
    seed: int
    progress: bool
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        counts = {"epochs": self.epochs, "patience": self.patience, "batch_size": self.batch_size}
        require_counts(**{name: count for name, count in counts.items() if count is not None})
        require_counts(seed=self.seed, least=0)
        require_numbers(learning_rate=self.learning_rate)
        require_numbers(max_hidden=self.max_hidden, most=1)
        require_choice("cuda_graph", self.cuda_graph, (True, False))


@dataclass(kw_only=True)
class Config:
    """It is replaced and never changed, so copies of an estimator may share one."""

    settings: Settings
    usual_batch_size: int | None  # which shrinks for many variables; None if the user chose one
    adjacency: Any
    neighbours: Neighbours
    changes: Any
    freq: Any
    closures: bool
    outliers: str
    bounds: Any
    device: torch.device
    backend: str | None

    def __post_init__(self) -> None:
        require_choice("closures", self.closures, (True, False))
        require_choice("outliers", self.outliers, ("drop", "keep"))
        check_neighbours(self.neighbours)
        self.changes, self.bounds = checked_changes(self.changes), checked_bounds(self.bounds)
        self.freq = checked_freq(self.freq)

    @property
    def drops_outliers(self) -> bool:
        return self.outliers == "drop"

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that a checkpoint keeps."""
        found = {each.name: getattr(self, each.name) for each in fields(self)}
        found |= asdict(self.settings) | found.get("model_options", {})
        return {name: value for name, value in found.items() if name not in _UNSAVED}

    def for_table(self: AnyConfig, rows: int, variables: int) -> AnyConfig:
        """With the batch size for windows of that shape."""
        size, is_dense = self.usual_batch_size, not edges_per_variable(self.neighbours, variables)
        if size is not None and not is_dense:
            size = default_batch_size(size, variables, self.device)
        size = int(size or self.settings.batch_size)
        limits.check_batch(size, rows, variables)
        return replace(self, settings=replace(self.settings, batch_size=size))


@dataclass(kw_only=True)
class ForecasterConfig(Config):
    model: str
    input_len: int  # the model's own rows
    chooses_history: bool  # the user gave no input_len, so a blend may read more
    horizon: int
    profile: bool | None
    weighting: str
    static_features: Any
    bare: bool
    model_options: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(input_len=self.input_len, horizon=self.horizon)
        self.input_len, self.horizon = int(self.input_len), int(self.horizon)
        require_choice("profile", self.profile, (None, True, False))
        require_choice("weighting", self.weighting, ("auto", "spread", "equal"))
        require_choice("bare", self.bare, (True, False))
        if self.bare and (self.profile or self.weighting == "spread"):
            raise ValueError("a bare model has neither a profile nor a weighting")
        if self.bare and self.static_features is not None:
            raise ValueError("a bare model takes no static_features")
        known = inspect.signature(NETWORKS[self.model].model_class).parameters.keys()
        if unknown := self.model_options.keys() - (known - _SET_FROM_DATA):
            raise TypeError(f"model {self.model!r} has no option {listed(sorted(unknown))}")
        has_no_count = self.neighbours in ("auto", "all", None)
        if self.adjacency is not None and self.model != "ginar" and has_no_count:
            raise ValueError(
                f"adjacency is for model 'ginar'; {self.model!r} learns its own graph, "
                "unless neighbours is a count"
            )

    @property
    def window(self) -> int:
        return self.input_len + self.horizon

    @property
    def arguments(self) -> dict[str, Any]:
        return super().arguments | ({"input_len": None} if self.chooses_history else {})


@dataclass(kw_only=True)
class ImputerConfig(Config):
    window: int
    channels: int
    neighbours: int

    def __post_init__(self) -> None:
        require_counts(window=self.window, least=3)
        require_counts(channels=self.channels, neighbours=self.neighbours)
        super().__post_init__()
        if self.window > 10_000:
            raise ValueError(f"window must be at most 10,000, got {self.window}")
        self.window = int(self.window)

    @property
    def arguments(self) -> dict[str, Any]:
        return {k: v for k, v in super().arguments.items() if k not in ("max_hidden", "patience")}
