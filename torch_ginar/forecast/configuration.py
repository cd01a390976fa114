"""What a Forecaster is asked to be, and where it runs."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import Any

import torch

from .._checks import require_choice, require_counts
from ..backends import current_backend, use_backend
from ..data import limits
from ..data.names import listed
from ..data.spacing import checked_freq
from .learning.capture import check_capture
from .learning.fitted import Fitted
from .learning.randomness import kept_gpu_randomness
from .learning.trainer import Settings, join_process_group, rank_and_world
from .pipeline.bounds import checked_bounds
from .pipeline.neighbours import (
    Neighbours,
    check_neighbours,
    default_batch_size,
    edges_per_variable,
)
from .pipeline.networks import NETWORKS
from .pipeline.scaling import checked_changes

_SET_FROM_DATA = {
    *("num_nodes", "input_len", "horizon", "in_channels"),
    *("adjacency", "edge_index", "device"),
}
_CHOICES = (
    "changes",
    "neighbours",
    "freq",
    "closures",
    "outliers",
    "bounds",
    "profile",
    "weighting",
    "bare",
)


class Configuration:
    def __init__(
        self,
        model: str = "ginar",
        input_len: int | None = None,
        horizon: int = 12,
        adjacency: Any = None,
        seed: int = 0,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        patience: int | None = None,
        max_hidden: float | None = None,
        changes: bool | Sequence[Any] | None = None,
        neighbours: Neighbours = "auto",
        freq: Any = None,
        closures: bool = True,
        outliers: str = "drop",
        bounds: Any = "auto",
        profile: bool | None = None,
        weighting: str = "auto",
        bare: bool = False,
        device: str | torch.device = "cpu",
        backend: str | None = None,
        progress: bool = True,
        cuda_graph: bool = False,
        **model_options: Any,
    ) -> None:
        require_choice("model", model, tuple(NETWORKS))
        changes = checked_changes(changes)
        require_choice("closures", closures, (True, False))
        require_choice("outliers", outliers, ("drop", "keep"))
        self.freq, self.closures, self.outliers = checked_freq(freq), closures, outliers
        require_choice("profile", profile, (None, True, False))
        require_choice("weighting", weighting, ("auto", "spread", "equal"))
        require_choice("bare", bare, (True, False))
        if bare and (profile or weighting == "spread"):
            raise ValueError("a bare model has neither a profile nor a weighting")
        self.bounds, self.profile = checked_bounds(bounds), profile
        self.weighting, self.bare = weighting, bare
        network_class = NETWORKS[model]
        known = inspect.signature(network_class.model_class).parameters.keys() - _SET_FROM_DATA
        if unknown := model_options.keys() - known:
            raise TypeError(f"model {model!r} has no option {listed(sorted(unknown))}")
        check_neighbours(neighbours)
        if adjacency is not None and model != "ginar" and neighbours in ("auto", "all", None):
            raise ValueError(
                f"adjacency is for model 'ginar'; {model!r} learns its own graph, "
                "unless neighbours is a count"
            )
        given = {
            "input_len": input_len,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "max_hidden": max_hidden,
        }
        chosen: dict[str, Any] = network_class.defaults.copy()
        chosen |= {k: v for k, v in given.items() if v is not None}
        require_counts(
            input_len=chosen["input_len"], horizon=horizon, batch_size=chosen["batch_size"]
        )
        self.input_len, chosen["batch_size"] = (
            int(chosen.pop("input_len")),
            int(chosen["batch_size"]),
        )
        self.model_name, self.horizon = model, int(horizon)
        self.adjacency, self.changes, self.model_options = adjacency, changes, model_options
        self.neighbours, self._is_batch_size_given = neighbours, batch_size is not None
        self.settings = Settings(
            epochs=epochs,
            patience=patience,
            seed=seed,
            progress=progress,
            cuda_graph=cuda_graph,
            **chosen,
        )
        self.device, self.backend = checked_device(device), backend
        self._check_runtime()  # now, and not after the data have been read
        self._fitted: Fitted | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that a checkpoint keeps."""
        shape = {"model": self.model_name, "input_len": self.input_len, "horizon": self.horizon}
        choices = {name: getattr(self, name) for name in _CHOICES}
        everything = shape | choices | asdict(self.settings) | self.model_options
        return {k: v for k, v in everything.items() if k not in ("progress", "cuda_graph", "dtype")}

    @property
    def _window(self) -> int:
        return self.input_len + self.horizon

    def settle_batch_size(self, variables: int) -> None:
        is_on_edges = edges_per_variable(self.neighbours, variables) is not None
        if not self._is_batch_size_given:
            usual = NETWORKS[self.model_name].defaults["batch_size"]
            size = default_batch_size(usual, variables) if is_on_edges else usual
            self.settings = replace(self.settings, batch_size=size)
        limits.check_batch(self.settings.batch_size, self._window, variables)

    @contextmanager
    def _training_scope(self) -> Iterator[None]:
        """It leaves the random state of the caller's GPU as it was; the CPU's is never used."""
        self.device = join_process_group(self.device)
        self._check_runtime()
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            self._on_backend(),
            kept_gpu_randomness(self.device),
        ):
            yield

    def _check_runtime(self) -> None:
        require_choice("cuda_graph", self.settings.cuda_graph, (True, False))
        with self._on_backend():
            if self.settings.cuda_graph:
                check_capture(self.device, current_backend(), rank_and_world()[1])

    @contextmanager
    def _on_backend(self) -> Iterator[None]:
        with plain_torch(), nullcontext() if self.backend is None else use_backend(self.backend):
            yield


def plain_torch() -> AbstractContextManager[Any]:
    """Undoes `torch.set_default_device`. It slows every call, so only where that is set."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


def checked_device(device: str | torch.device) -> torch.device:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built with CUDA
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
    return torch.device(device)
