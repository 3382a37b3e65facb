"""The process that runs a bundle: seeds, device, precision and distributed ranks."""

import os
from typing import Any

import torch
import torch.distributed as dist


def initialize_runtime(seed: int = 0, distributed: bool = False, deterministic: bool = True) -> None:
    """Seed the random number generators, and join the process group.

    Args:
        seed: the seed of Python, NumPy and torch.
        distributed: whether the process is one of several ranks under `torchrun`.
        deterministic: if False, cuDNN may choose nondeterministic kernels.
    """
    import ignite.distributed
    from monai.utils import set_determinism

    set_determinism(seed)
    torch.backends.cudnn.deterministic = bool(deterministic)
    torch.backends.cudnn.benchmark = not deterministic
    if distributed and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(get_device())
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
        # This is a collective call. Otherwise Ignite makes it lazily, in a handler that only rank 0 has.
        ignite.distributed.sync()


def finalize_runtime() -> None:
    """Leave the process group, if there is one."""
    if dist.is_initialized():
        dist.destroy_process_group()


def get_device() -> torch.device:
    """Return this rank's GPU, or the CPU if there is none."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def get_autocast_dtype(device: torch.device | str) -> torch.dtype | None:
    """Get the dtype for mixed precision.

    Args:
        device: where the network runs.

    Returns:
        bfloat16 where the hardware supports it, float16 on other GPUs, and None on other CPUs.
    """
    device = torch.device(device)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return None


def autocast(device: torch.device) -> torch.autocast:
    """Return a mixed-precision context for `device`, which is disabled if the device has no suitable dtype."""
    dtype = get_autocast_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def get_rank() -> int:
    """Return this process's rank; 0 without a process group."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of ranks; 1 without a process group."""
    return dist.get_world_size() if dist.is_initialized() else 1


def all_gather_objects(value: Any) -> list[Any]:
    """Return every rank's picklable `value`, in rank order, on every rank."""
    values = [value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
