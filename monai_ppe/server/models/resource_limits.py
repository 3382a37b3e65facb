"""Bounds the memory and time that a network takes to build, and to classify one image or volume."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode  # the import path that torch documents

from monai_ppe.core.cipher_spec import MAX_DEPTH, CipherSpec
from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.networks import feature_head
from monai_ppe.server.models.networks.registry import (
    FEATURE_HEAD,
    TILE_NETWORKS,
    build_network,
    estimate_tile_activation_size,
)

MAX_ACTIVATION_SIZE = 2**28  # values in one tensor
MAX_TOTAL_ACTIVATION_SIZE = 2**33
MAX_FLOP_COUNT = 4 * 10**12
MAX_SLICE_SIZE = 1024  # px
MAX_VOXEL_COUNT = 2**30  # with a fixed depth, to which a smaller volume is padded
_VOLUME_COST_FACTOR = 64  # all the slices of a volume may cost this many times the limits of one image
_BATCH_ACTIVATION_SIZE = 2**26
# A network is built on the meta device and then on the CPU, and a constructor may replace a layer that it has created.
_REGISTRATIONS_PER_PARAMETER = 6


def compute_max_batch_size(name: str, spec: DataSpec, settings: Mapping[str, Any]) -> int:
    """Check a network's cost for one image or volume against the limits, without allocating the network.

    Args:
        name: the architecture.
        spec: the input and classes.
        settings: the architecture's validated settings.

    Returns:
        The number of images or slices to evaluate at once on a CPU.

    Raises:
        PPEError: the network exceeds a limit, or cannot process images of this size.
    """
    if spec.cipher.is_volume:
        _check_volume_size(spec.cipher)
    if name in TILE_NETWORKS:  # tracing would add a second to every command that loads a model
        activation_size = estimate_tile_activation_size(name, spec, settings)
    elif name == FEATURE_HEAD:
        activation_size = math.prod(spec.image_shape) + settings.get("width", feature_head.DEFAULT_WIDTH)
    else:
        activation_size = _trace_activation_size(name, spec.cipher, len(spec.classes), **settings)
    _check_cost("values in one tensor", activation_size, MAX_ACTIVATION_SIZE, spec.cipher)
    return max(1, _BATCH_ACTIVATION_SIZE // activation_size)


@contextmanager
def limit_parameters(weights: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """Abort the construction of a network that is larger than `weights`, before its parameters are initialized.

    Args:
        weights: the state dict that the network will load.

    Raises:
        PPEError: this thread has created more parameters than `weights` can fill.
    """
    thread_id = threading.get_ident()
    remaining_tensors = _REGISTRATIONS_PER_PARAMETER * len(weights)
    remaining_values = _REGISTRATIONS_PER_PARAMETER * sum(tensor.numel() for tensor in weights.values())

    def count_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal remaining_tensors, remaining_values
        if threading.get_ident() == thread_id:
            remaining_tensors -= 1
            remaining_values -= parameter.numel()
            if remaining_tensors < 0 or remaining_values < 0:
                raise PPEError("network describes more parameters than the file contains")

    with register_module_parameter_registration_hook(count_parameter):
        yield


class _TensorSizeCounter(TorchDispatchMode):
    """Records the number of values in each tensor that an operator allocates."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = [1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            outputs = result if isinstance(result, tuple | list) else [result]
            self.sizes += [output.numel() for output in outputs if isinstance(output, torch.Tensor)]
        return result


@lru_cache(maxsize=16)  # a training run builds the same network again when it reloads its checkpoint
def _trace_activation_size(name: str, cipher: CipherSpec, class_count: int, **settings: Any) -> int:
    """Build and run the network on the meta device, and return the size of its largest activation."""
    from torch.utils.flop_counter import FlopCounterMode

    spec = DataSpec(cipher=cipher, classes=[str(index) for index in range(class_count)])
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            with torch.device("meta"), _TensorSizeCounter() as construction:
                network = build_network(name, spec, settings).eval().requires_grad_(False)
            with FlopCounterMode(display=False) as flops, _TensorSizeCounter() as forward:
                network(torch.empty(1, *spec.image_shape, device="meta"))
    except PPEError:
        raise
    except Exception as error:
        raise PPEError(
            f"the network cannot process images of shape {spec.image_shape} ({format_error(error)})"
        ) from error
    _check_limit("values in one tensor", max(construction.sizes), MAX_ACTIVATION_SIZE)
    _check_limit("values in buffers", sum(buffer.numel() for buffer in network.buffers()), MAX_ACTIVATION_SIZE)
    _check_cost("intermediate values", sum(forward.sizes), MAX_TOTAL_ACTIVATION_SIZE, cipher)
    _check_cost("floating-point operations", flops.get_total_flops(), MAX_FLOP_COUNT, cipher)
    return max(forward.sizes)


def _check_volume_size(cipher: CipherSpec) -> None:
    if cipher.size > MAX_SLICE_SIZE:
        raise PPEError(f"size is {cipher.size}, and the limit for volumes is {MAX_SLICE_SIZE}")
    if isinstance(cipher.depth, int):
        _check_limit("input values", cipher.depth * cipher.channels * cipher.size**2, MAX_VOXEL_COUNT, "one volume")


def _check_cost(unit: str, count: int, limit: int, cipher: CipherSpec) -> None:
    """`count` is for one image or slice."""
    _check_limit(unit, count, limit)
    if cipher.is_volume:
        depth = cipher.depth if isinstance(cipher.depth, int) else MAX_DEPTH
        _check_limit(unit, depth * count, _VOLUME_COST_FACTOR * limit, f"a volume of {depth} slices")


def _check_limit(unit: str, count: int, limit: int, sample: str = "one image") -> None:
    if count > limit:
        raise PPEError(f"the network needs {count:,} {unit} for {sample}, and the limit is {limit:,}")
