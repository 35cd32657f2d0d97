"""The one training loop: for the detector, for heads, and for the whole model end to end."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

from dafa import storage
from dafa.errors import UserError
from dafa.hardware import Hardware
from dafa.progress import progress
from dafa.tensors import to_arrays, to_tensors
from dafa.training.schedule import Schedule

Draw = Callable[[np.random.Generator], Any]


@dataclass(frozen=True)
class Checkpoints:
    path: Path
    every: int  # steps


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the making of a model, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def train(
    task: nn.Module,
    draw: Draw,
    schedule: Schedule,
    seed: int,
    hardware: Hardware,
    title: str = "Training",
    checkpoints: Checkpoints | None = None,
) -> np.ndarray:
    """Minimise the sum of the losses in `task(draw(rng), rng)`. Returns each step's loss.

    Batch number i takes all its randomness from (seed, i). So a run gives the same weights when it
    is resumed, and sees the same batches however many processes share it.
    """
    rank, world = _place()
    if schedule.batches_per_step % world:
        raise UserError(
            f"{world} processes cannot share {schedule.batches_per_step} batches a step."
        )
    own_batches = schedule.batches_per_step // world
    task.to(hardware.device)
    optimiser = _optimiser(task, schedule)
    scaler = torch.amp.GradScaler(hardware.kind, enabled=hardware.precision == "fp16")
    history = _resume(checkpoints.path, task, optimiser, scaler) if checkpoints else []
    model = task if world == 1 else DistributedDataParallel(task, broadcast_buffers=False)

    numbers = range(
        len(history) * schedule.batches_per_step + rank,
        schedule.steps * schedule.batches_per_step,
        world,
    )
    batches = _batches(draw, seed, numbers, prefetch=hardware.kind == "cuda" and bool(checkpoints))
    steps = range(len(history), schedule.steps)
    for step in (bar := progress(steps, title, schedule.steps, initial=steps.start, disable=rank)):
        for group in optimiser.param_groups:
            group["lr"] = group["rate_factor"] * schedule.rate_at(step)
        total = 0.0
        for remaining in reversed(range(own_batches)):
            with model.no_sync() if world > 1 and remaining else nullcontext():  # type: ignore[operator]
                with hardware.autocast():
                    losses = model(*next(batches))
                loss = torch.stack(list(losses.values())).sum() / own_batches
                total += loss.item()
                if not math.isfinite(total):
                    raise UserError(_diverged(title, step, losses))
                scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        history.append(total)
        bar.set_postfix_str(f"loss {total:.3f}", refresh=False)
        if checkpoints and rank == 0 and len(history) % checkpoints.every == 0:
            _save(checkpoints.path, task, optimiser, scaler, history)
    return np.array(history)


def _place() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


@dataclass
class _Draws(Dataset):
    draw: Draw
    seed: int

    def __getitem__(self, number: int) -> tuple[Any, np.random.Generator]:
        rng = np.random.default_rng([self.seed, number])
        return self.draw(rng), rng


def _batches(draw: Draw, seed: int, numbers: range, prefetch: bool) -> Iterator[Any]:
    draws = _Draws(draw, seed)
    if not prefetch:
        return map(draws.__getitem__, numbers)
    return iter(DataLoader(draws, batch_size=None, sampler=numbers, num_workers=4))


def _optimiser(task: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    members: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            treatment = schedule.factor_and_decay(parameter.ndim == 1, "backbone." in name)
            members.setdefault(treatment, []).append(parameter)
    groups = [
        {"params": parameters, "rate_factor": factor, "weight_decay": decay}
        for (factor, decay), parameters in members.items()
    ]
    if schedule.recipe == "paper":
        return torch.optim.SGD(groups, schedule.rate, momentum=0.9)
    return torch.optim.AdamW(groups, schedule.rate, fused=True)


def _diverged(title: str, step: int, losses: dict[str, torch.Tensor]) -> str:
    parts = ", ".join(f"{name} {value.item():.3g}" for name, value in losses.items())
    return (
        f"{title} stopped at step {step + 1}: the loss is NaN or infinite ({parts}). "
        "Lower the learning rate, or try precision fp32."
    )


def _save(
    path: Path,
    task: nn.Module,
    optimiser: torch.optim.Optimizer,
    scaler: torch.amp.GradScaler,
    history: list[float],
) -> None:
    moments = {
        f"{number}.{name}": value
        for number, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
    }
    arrays = storage.nested("task", to_arrays(task.state_dict()))
    arrays |= storage.nested("optimiser", to_arrays(moments))
    arrays["scaler"] = np.frombuffer(json.dumps(scaler.state_dict()).encode(), np.uint8)
    storage.save(path, arrays | {"history": np.array(history)})


def _resume(
    path: Path, task: nn.Module, optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler
) -> list[float]:
    if not path.exists():
        return []
    arrays = storage.load(path)
    task.load_state_dict(to_tensors(storage.part("task", arrays)))
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in to_tensors(storage.part("optimiser", arrays)).items():
        number, name = key.split(".")
        # Fused optimisers need each moment laid out in memory like its parameter.
        laid_out = torch.empty_like(parameters[int(number)]).copy_(value) if value.ndim else value
        state.setdefault(int(number), {})[name] = laid_out
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    scaler.load_state_dict(json.loads(arrays["scaler"].tobytes()))
    return arrays["history"].tolist()
