"""Applies CUDA graphs, `torch.compile` and `DistributedDataParallel` to the trainer's network."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.server.runtime import get_world_size

_MIN_AUTO_COMPILE_STEPS = 20_000  # compiling takes about a minute, and saves a few milliseconds a step


class CompileHandler:
    """When training starts, wraps the trainer's network to reduce overhead and to synchronize ranks.

    Args:
        cuda_graphs: on one GPU, capture the forward and backward passes once, and replay them. Otherwise the GPU
            is idle for most of a step, while Python launches its kernels.
        compile: whether to use `torch.compile`. `auto` does so for a long run on a GPU.

    Raises:
        PPEError: `compile` is invalid; or, when training starts, graph capture fails.
    """

    def __init__(self, cuda_graphs: bool = False, compile: bool | Literal["auto"] = False) -> None:
        if compile not in (True, False, "auto"):
            raise PPEError(f"compile must be True, False or auto, not {compile!r}.")
        self.cuda_graphs = cuda_graphs
        self.compile = compile

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(Events.STARTED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        if engine.state.device.type == "cuda" and (self.cuda_graphs or self.compile):
            with _preserve_weights(engine.network):
                engine.network = self._optimize_for_gpu(engine)
        elif self.compile is True:
            engine.network = torch.compile(engine.network)
        if get_world_size() > 1:
            engine.network = DistributedDataParallel(engine.network)

    def _optimize_for_gpu(self, engine: SupervisedTrainer) -> nn.Module:
        network = engine.network.train()
        inputs, _ = engine.prepare_batch(next(iter(engine.data_loader)), engine.state.device)
        is_graph_safe = _is_graph_safe(network, inputs)
        # A graph overwrites the previous step's gradients, so they can be neither accumulated nor all-reduced.
        use_graphs = self.cuda_graphs and is_graph_safe and engine.accumulation_steps == 1 and get_world_size() == 1

        is_long = engine.state.max_epochs * engine.state.epoch_length >= _MIN_AUTO_COMPILE_STEPS
        if self.compile is True or (self.compile == "auto" and is_long and is_graph_safe):
            try:
                return _compile_network(network, inputs, use_graphs)
            except RuntimeError as error:  # as on a machine with no C compiler
                warnings.warn(f"Training without torch.compile, which failed: {format_error(error)}", stacklevel=1)
        return _capture_graphs(network, inputs) if use_graphs else network


def _is_graph_safe(network: nn.Module, inputs: torch.Tensor) -> bool:
    """Return whether the network neither synchronizes nor uses the host's generator, which a graph cannot replay."""
    with torch.no_grad():
        network(inputs)  # libraries initialize on the first call, which may synchronize
        host_rng_state = torch.get_rng_state()
        mode = torch.cuda.get_sync_debug_mode()
        try:
            with warnings.catch_warnings(action="ignore"):  # the warning that this mode is a prototype
                torch.cuda.set_sync_debug_mode("error")
            network(inputs)
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return torch.equal(host_rng_state, torch.get_rng_state())


def _compile_network(network: nn.Module, inputs: torch.Tensor, use_graphs: bool) -> nn.Module:
    compiled = torch.compile(network, mode="reduce-overhead" if use_graphs else "default", dynamic=False)
    compiled(inputs).sum().backward()
    return compiled  # type: ignore[return-value]


def _capture_graphs(network: nn.Module, inputs: torch.Tensor) -> nn.Module:
    try:
        return torch.cuda.make_graphed_callables(network, (inputs.clone(),), allow_unused_input=True)  # type: ignore[return-value]
    except torch.OutOfMemoryError as error:
        raise PPEError("The GPU has too little memory; give a smaller --batch_size.") from error
    except RuntimeError as error:
        raise PPEError(
            f"The network could not be captured in a CUDA graph ({format_error(error)}); add --cuda_graphs False."
        ) from error


@contextmanager
def _preserve_weights(network: nn.Module) -> Iterator[None]:
    """Warm-up steps leave gradients, and change the batch-norm running statistics."""
    original_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    yield
    network.load_state_dict(original_state)
    network.zero_grad()
