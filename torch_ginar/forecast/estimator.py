"""What a Forecaster and an Imputer share: where they run, and how they train, save and load."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd
import torch

from .. import checkpoints
from .._devices import checked_device
from .._files import AnyPath, digest_of, is_stream, under_lock
from ..backends import current_backend, use_backend
from ..data import Paths, read_as_before
from .config import AnyConfig
from .records import Record
from .training.capture import check_capture
from .training.fitted_base import FittedBase
from .training.randomness import kept_gpu_randomness
from .training.trainer import Trainer, join_process_group, rank_and_world

AnyFitted = TypeVar("AnyFitted", bound=FittedBase)
Self = TypeVar("Self", bound="Estimator[Any, Any]")


class ConflictError(RuntimeError):
    """Saving would undo what another program has saved since this model was loaded."""


class Estimator(ABC, Generic[AnyConfig, AnyFitted]):
    _KIND: ClassVar[str]  # its key in a checkpoint
    _source: tuple[Path, str | None] | None = None  # the file as it was loaded
    _is_updated = False

    def __init__(self, config: AnyConfig) -> None:
        self.config = config
        self._fitted: AnyFitted | None = None
        self._check_runtime()  # now, and not after the data have been read

    @property
    def is_fitted(self) -> bool:
        """Whether it has been fitted or loaded."""
        return self._fitted is not None

    def save(self, path: AnyPath) -> None:
        """Under torchrun only rank 0 writes. If it fails, an earlier file stays whole.

        Args:
            path: The file.
        """
        record = Record(notes={"arguments": self.config.arguments})
        self._learned.save(record)
        if rank_and_world()[0] != 0:
            return

        def write() -> None:
            is_source = self._source is not None and self._source[0] == Path(path).resolve()
            if is_source and self._is_updated and self._source != _identity(path):
                raise ConflictError(
                    f"{path} has changed since this model was loaded from it; "
                    "load it again and repeat the update, or save elsewhere"
                )
            checkpoints.write_record(record.packed(self._KIND), path)
            self._source = _identity(path) if is_source else self._source

        under_lock(path, write)

    def read_table(self, path: Paths, *more: AnyPath, **options: Any) -> pd.DataFrame:
        """As `torch_ginar.read_table`, with the options that this model's own files had.

        Args:
            path: The file.
            more: Further files, which join on time.
            options: Override the remembered ones.
        """
        return read_as_before(self._learned.reading, self._learned.columns, path, *more, **options)

    @classmethod
    def _load(
        cls: type[Self],
        path: AnyPath,
        device: str | torch.device,
        backend: str | None,
        cuda_graph: bool = False,
        **overrides: Any,
    ) -> Self:
        source, content = _identity(path), checkpoints.read_record(path)
        checkpoints.require_kind(content, cls._KIND, path)
        place = checked_device(device)
        with checkpoints.blaming(path), plain_torch():
            record = Record.unpacked(content, cls._KIND)
            found = cls(**record.notes["arguments"] | overrides)
            fitted = found._fitted_in(record, path)
        # Only now, so that a wrong one of these is not blamed on the file.
        settings = replace(found.config.settings, cuda_graph=cuda_graph)
        found.config = replace(
            found.config, settings=settings, adjacency=fitted.graph, device=place, backend=backend
        )
        found._check_runtime()
        fitted.network.to(place).eval().drops_outliers = found.config.drops_outliers
        found._fitted, found._source = fitted, source
        return found

    @abstractmethod
    def _fitted_in(self, record: Record, path: AnyPath) -> AnyFitted: ...

    @property
    def _learned(self) -> AnyFitted:
        if self._fitted is None:
            raise RuntimeError(
                f"this {self._KIND.title()} has not been fitted; call fit(frame) first"
            )
        return self._fitted

    @property
    def _finished(self) -> AnyFitted:
        if self._learned.is_cut_short:
            raise ValueError(
                "this model was left by a fit that was cut short; finish it with "
                "fit(frame, resume=True) (--resume), or fit again"
            )
        return self._learned

    def _train(self, fitted: AnyFitted, trainer: Trainer, checkpoint: AnyPath | None) -> None:
        """From wherever `fitted.state` stands. Ctrl-C keeps the best model so far."""
        state = fitted.state
        state.epochs = state.epochs or trainer.settings.epochs or trainer.default_epochs()
        fitted.is_cut_short = False

        def keep(is_last: bool = False) -> None:
            if is_last:
                fitted.finish(trainer)
            self._fitted, self._is_updated = fitted, False
            if checkpoint is not None and (is_last or not is_stream(checkpoint)):
                fitted.is_cut_short = not is_last
                try:
                    self.save(checkpoint)
                finally:
                    fitted.is_cut_short = False

        try:
            trainer.run(state, keep)
            keep(is_last=True)
        except KeyboardInterrupt:
            trainer.keep_best(state)
            has_earlier = self.is_fitted or (checkpoint and Path(checkpoint).exists())
            if state.history or not has_earlier:
                keep(is_last=True)
            raise

    @contextmanager
    def _training_scope(self) -> Iterator[None]:
        """It leaves the random state of the caller's GPU as it was; the CPU's is never used."""
        self.config = replace(self.config, device=join_process_group(self.config.device))
        self._check_runtime()
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            self._on_backend(),
            kept_gpu_randomness(self.config.device),
        ):
            yield

    def _check_runtime(self) -> None:
        with self._on_backend():
            if self.config.settings.cuda_graph:
                check_capture(self.config.device, current_backend(), rank_and_world()[1])

    @contextmanager
    def _on_backend(self) -> Iterator[None]:
        backend = self.config.backend
        with plain_torch(), nullcontext() if backend is None else use_backend(backend):
            yield


def plain_torch() -> AbstractContextManager[Any]:
    """Undoes `torch.set_default_device`. It slows every call, so only where that is set."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


def _identity(path: AnyPath) -> tuple[Path, str | None]:
    return Path(path).resolve(), digest_of(path)
