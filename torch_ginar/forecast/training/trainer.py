"""The training loop: one-cycle Adam, random hiding, early stopping, and a resumable state."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm.auto import tqdm

from ... import opencl
from ..config import Settings
from ..pipeline.networks import Trainable
from ..pipeline.windows import Windows
from ..records import Record
from .capture import CapturedStep
from .feeds import Feed, sent
from .randomness import OwnRandomness

MAX_STEPS_PER_EPOCH = 500  # a long table is sampled afresh in each epoch
MAX_VALIDATION_WINDOWS = 2048
GRADIENT_CLIP = 5.0
_AVERAGED_STEPS = 200
_AVERAGE = "average."  # the prefix of the averaged weights among the optimiser's tensors


@dataclass
class Split:
    windows: Windows
    starts: Tensor

    def sample(self, most_windows: int, most_targets: int) -> Tensor:
        """Some of the starts, in their order."""
        size = self.windows.horizon * self.windows.values.shape[1]
        count = min(most_windows, math.ceil(most_targets / size))
        if count >= len(self.starts):
            return self.starts
        return self.starts[spread_places(count, len(self.starts)).unique()]


def spread_places(count: int, among: int) -> Tensor:
    """Off any even stride, which could meet the same time of day again and again."""
    return (torch.arange(count, dtype=torch.float64) * (5**0.5 - 1) / 2 % 1 * among).long()


@dataclass
class State:
    """Training as it stood after its last whole epoch."""

    epochs: int
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_loss: float = math.inf
    finished: bool = False
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Tensor] = field(default_factory=dict)

    def save(self, record: Record) -> None:
        record.groups |= {"weights": self.weights, "optimizer": self.optimizer}
        record.notes["state"] = {k: v for k, v in vars(self).items() if k not in record.groups}

    @classmethod
    def load(cls, record: Record) -> "State":
        if "state" not in record.notes:  # an Imputer before version 4
            return cls(epochs=0, finished=True)
        tensors: dict[str, Any] = {name: record.groups[name] for name in ("weights", "optimizer")}
        return cls(**record.notes["state"], **tensors)


def join_process_group(device: torch.device) -> torch.device:
    """Under torchrun, joins the other processes and picks this one's GPU."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    return device


def rank_and_world() -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def _replicated(network: nn.Module) -> nn.Module:
    """Its buffers never change, so sending them in each step would only cost time."""
    known = inspect.signature(nn.parallel.DistributedDataParallel).parameters
    name = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    options: dict[str, Any] = {name: False}
    return nn.parallel.DistributedDataParallel(network, **options)


def _with_float64(device: torch.device) -> torch.device:
    """This one, or else the CPU."""
    lacks_it = device.type == "mps" or (
        device.type == "ocl" and not opencl.current_device().has_float64
    )
    return torch.device("cpu") if lacks_it else device


def _summed_over_ranks(numbers: Tensor) -> Tensor:
    if rank_and_world()[1] > 1:
        numbers = numbers.clone()
        dist.all_reduce(numbers)
    return numbers


def one_cycle(done: float) -> float:
    """The share of the peak rate: up over the first fifth of training, then a cosine down.

    OneCycleLR would give both parts one shape, and keep a state that resuming would have to save.
    """
    if done < 0.2:
        return 0.04 + 0.96 * done / 0.2
    return 0.5 + 0.5 * math.cos(math.pi * (done - 0.2) / 0.8)


def hidden_variables(
    samples: int, variables: int, most: float, generator: torch.Generator
) -> Tensor:
    """Each sample hides its own random share of the variables: [samples, 1, N]."""
    draw = functools.partial(torch.rand, generator=generator, dtype=torch.float32)
    share = most * draw(samples, 1, 1)
    return draw(samples, 1, variables) < share


class Trainer:
    def __init__(
        self, network: Trainable, settings: Settings, training: Split, validation: Split | None
    ) -> None:
        self.network, self.settings = network, settings
        self.training, self.validation = training, validation
        self.rank, self.world = rank_and_world()
        self.steps = min(math.ceil(len(training.starts) / settings.batch_size), MAX_STEPS_PER_EPOCH)
        self._parameters = list(network.parameters())
        self.optimizer = torch.optim.Adam(self._parameters, settings.learning_rate, fused=True)
        place = self._parameters[0].device
        # OpenCL has no kernels for most of the operators that prepare a batch.
        self.device = torch.device("cpu") if place.type == "ocl" else _with_float64(place)
        self.scaling = network.scaling.to(self.device)
        self._feed = self._held_feed = Feed(training.windows, self.device)
        if validation is not None and validation.windows is not training.windows:
            self._held_feed = Feed(validation.windows, self.device)
        # This rank's loss, targets and gradient norms, which are read when the epoch ends.
        self._totals = torch.zeros(3, dtype=torch.float64, device=_with_float64(place))
        self._captured: CapturedStep | None = None
        self._average: dict[str, Tensor] = {}
        if network.averages_weights:
            self._average = {
                name: each.detach().clone() for name, each in network.named_parameters()
            }
        self._snapshots: dict[int, dict[str, Tensor]] = {}  # weights by epoch
        self._randomness: AbstractContextManager[Any] = nullcontext()

    def default_epochs(self) -> int:
        wanted = max(round(self.network.steps_wanted / self.steps), self.network.least_epochs)
        return min(wanted, 40) - 2 * self.network.has_long_history  # which takes about as long

    def run(self, state: State, after_epoch: Callable[[], None] = lambda: None) -> None:
        """Trains to the end. However it ends, the network is left with the best weights so far."""
        self._snapshots = {state.best_epoch: self._weights()}
        if state.weights:
            self._restore(state)
        elif not state.finished:
            state.weights = self._snapshots[state.best_epoch]
        replica: nn.Module = self.network
        if self.world > 1:
            replica = _replicated(replica)
        bar = tqdm(
            desc="training",
            total=state.epochs * self.steps,
            initial=len(state.history) * self.steps,
            unit="step",
            # None shows it on a terminal alone.
            disable=None if self.settings.progress and self.rank == 0 else True,
        )
        try:
            while not state.finished:
                epoch = len(state.history) + 1
                with self.network.scaled_by(self.scaling):
                    losses = {"training": self._train_epoch(replica, epoch, state.epochs, bar)}
                weights = self._weights()
                self.network.load_state_dict(weights | self._average)
                if self.validation is not None:
                    losses["validation"] = self.validation_loss()
                best = self._snapshots[state.best_epoch]
                self._snapshots = {state.best_epoch: best, epoch: self._weights()}
                # In one step, so that an interrupt finds the epoch either whole or not begun.
                vars(state).update(vars(self._advanced(state, losses, weights)))
                bar.set_postfix({"epoch": epoch} | {name: f"{x:.4f}" for name, x in losses.items()})
                self.keep_best(state)
                after_epoch()
                self.network.load_state_dict(weights)
            vars(state).update(weights={}, optimizer={})
        except KeyboardInterrupt:
            if not state.history and self._totals.isfinite().all():
                self._snapshots[0] = self._weights()  # part of an epoch beats none
            raise
        finally:
            bar.close()
            self.keep_best(state)

    def keep_best(self, state: State) -> None:
        """Loads the best weights so far. An interrupt may have cut this short the last time."""
        if self._snapshots:
            self.network.load_state_dict(self._snapshots[state.best_epoch])
        self.network.eval()

    def _advanced(
        self, state: State, losses: dict[str, float], weights: dict[str, Tensor]
    ) -> State:
        after = replace(state, history=[*state.history, losses], weights=weights)
        epoch, patience = len(after.history), self.settings.patience or max(5, state.epochs // 2)
        if losses.get("validation", -math.inf) <= state.best_loss:
            after.best_epoch, after.best_loss = epoch, losses.get("validation", math.inf)
        after.optimizer = self._optimizer_tensors()
        after.finished = epoch >= state.epochs or epoch - after.best_epoch >= patience
        return after

    def epoch_plan(self, epoch: int, epochs: int) -> Iterator[tuple[Tensor, Tensor | None, float]]:
        """Each step's windows, hidden variables and learning rate."""
        generator = torch.Generator().manual_seed(self._seed_of(epoch))
        starts = self.training.starts
        order = starts[torch.randperm(len(starts), generator=generator)]
        for step, chosen in enumerate(order.split(self.settings.batch_size)[: self.steps]):
            rate = self.settings.learning_rate * one_cycle((epoch - 1 + step / self.steps) / epochs)
            yield chosen, self._hidden(len(chosen), generator), rate

    def prepared_plan(self, epoch: int, epochs: int) -> Iterator[tuple[Sequence[Tensor], float]]:
        """This rank's arguments for each `step`, and its rate."""
        starts, hidden, rates = zip(*self.epoch_plan(epoch, epochs), strict=True)
        mine = slice(self.rank, None, self.world)
        starts = tuple(each[mine] for each in starts)
        hidden = tuple(each if each is None else each[mine] for each in hidden)
        # A captured step holds its rate in float32. Rounding it here makes both ways train alike.
        rounded = torch.tensor(rates, dtype=torch.float32).tolist()
        return zip(self._prepared(self._feed, starts, hidden), rounded, strict=True)

    def step(self, replica: nn.Module, *arguments: Tensor) -> None:
        """It reads nothing back from the device, and adds its results to the totals there."""
        self.optimizer.zero_grad()
        with self._randomness:
            error, targets, of_uncertainty = replica(*arguments)
        targets = targets.to(torch.promote_types(error.dtype, torch.float32))
        # The ranks' gradients are averaged.
        mean_targets = _summed_over_ranks(targets) / self.world if self.world > 1 else targets
        share = mean_targets.clamp_min(1 / self.world).reciprocal().to(error)
        losses = [error] if of_uncertainty is None else [error, of_uncertainty]
        torch.autograd.backward(losses, [share] * len(losses))
        norm = nn.utils.clip_grad_norm_(self._parameters, GRADIENT_CLIP)
        results = (error.detach(), targets, norm)
        self._totals += torch.stack([each.to(self._totals.device) for each in results])
        self.optimizer.step()

    def _prepared(
        self, feed: Feed, starts: Sequence[Tensor], hidden: Sequence[Tensor | None]
    ) -> Iterator[Sequence[Tensor]]:
        """The network's arguments for each batch."""
        count = feed.batches_at_once(self.settings.batch_size)
        for first in range(0, len(starts), count):
            chosen = list(starts[first : first + count])
            masks = [each for each in hidden[first : first + count] if each is not None]
            mask = sent(torch.cat(masks), self.device) if masks else None
            parts = self.network.prepare(feed.batch(torch.cat(chosen)), mask)
            yield from zip(*(part.split([*map(len, chosen)]) for part in parts), strict=True)

    def _seed_of(self, epoch: int) -> int:
        """By the epoch alone, so that neither resuming nor sharding changes the samples."""
        return hash((self.settings.seed, epoch)) % 2**63

    def _train_epoch(self, replica: nn.Module, epoch: int, epochs: int, bar: Any) -> float:
        if getattr(self.network.model, "dropout", 0):
            self._randomness = OwnRandomness(self._seed_of(epoch) + 1 + self.rank, self.device)
        self.network.train()
        self._totals.zero_()
        step: Callable[..., None] = functools.partial(self.step, replica)
        group = self.optimizer.param_groups[0]
        if self.settings.cuda_graph:
            if self._captured is None:
                # A replay sees a new rate only in a tensor.
                group.update(capturable=True, lr=self._totals.new_zeros(()).float())
                self._captured = CapturedStep(step, self.device)
            step = self._captured
        averages, weights = [*self._average.values()], [w.detach() for w in self._parameters]
        plan = enumerate(self.prepared_plan(epoch, epochs), (epoch - 1) * self.steps)
        for done, (arguments, rate) in plan:
            if self.settings.cuda_graph:
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
            step(*arguments)
            if averages:  # over fewer steps at first, while the weights still move far
                decay = 1 - max(1 / _AVERAGED_STEPS, 9 / (done + 10))
                get_ema_multi_avg_fn(decay)(averages, weights, None)
            bar.update()
            if self._totals.is_cpu and not math.isfinite(self._totals[2]):
                break  # asking costs nothing here, and all ranks have the same norms
        total, count, norms = _summed_over_ranks(self._totals).tolist()
        _require_finite(total + norms, f"in epoch {epoch}")
        return total / max(count, 1)

    @torch.no_grad()
    def validation_loss(self) -> float:
        assert self.validation is not None
        # The same variables are hidden in every epoch.
        generator = torch.Generator().manual_seed(int(self.settings.seed))
        starts = self.validation.starts
        starts = starts[:: math.ceil(len(starts) / MAX_VALIDATION_WINDOWS)]
        batches = starts.split(self.settings.batch_size)
        hidden = [self._hidden(len(chosen), generator) for chosen in batches]
        mine, totals = slice(self.rank, None, self.world), self._totals.new_zeros(2)
        self.network.eval()
        with self.network.scaled_by(self.scaling):
            for arguments in self._prepared(self._held_feed, batches[mine], hidden[mine]):
                totals += torch.stack([each.to(totals) for each in self.network(*arguments)[:2]])
        total, count = _summed_over_ranks(totals).tolist()
        _require_finite(total, "on the validation rows")
        return total / max(count, 1)

    def _hidden(self, samples: int, generator: torch.Generator) -> Tensor | None:
        if self.settings.max_hidden == 0:
            return None
        variables = self.training.windows.values.shape[1]
        return hidden_variables(samples, variables, self.settings.max_hidden, generator)

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.network.state_dict().items()}

    def _optimizer_tensors(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": value.clone()
            for index, entry in self.optimizer.state_dict()["state"].items()
            for name, value in entry.items()
        } | {_AVERAGE + name: value.clone() for name, value in self._average.items()}

    def _restore(self, state: State) -> None:
        self.network.load_state_dict(state.weights)
        saved = self.optimizer.state_dict()
        for key, value in state.optimizer.items():
            index, _, name = key.partition(".")
            if key.startswith(_AVERAGE):
                self._average[name].copy_(value)
            else:
                saved["state"].setdefault(int(index), {})[name] = value.clone()
        self.optimizer.load_state_dict(saved)


def _require_finite(loss: float, where: str) -> None:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"the loss became NaN or infinite {where}; try a lower learning_rate"
        )
