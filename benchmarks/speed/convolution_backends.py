"""Time a whole export with each implementation of the text detector's networks.

    python -m benchmarks.speed.convolution_backends SOURCE

The hand-written convolution stays only while it makes an export at least a tenth faster than the libraries do.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

type Session = Callable[[np.ndarray], np.ndarray]

BACKENDS = ("own", "onnxruntime", "opencv")

# Python runs `sitecustomize` at startup, which is the only way into the export's worker processes.
_STARTUP_CODE = """
import sys
if "loky.backend.popen_loky_posix" in sys.orig_argv:
    from benchmarks.speed.convolution_backends import install_backend
    install_backend({backend!r})
"""


def build_onnx_model(network: Any) -> bytes:
    """Convert a `Network`. The model takes an NCHW crop with one pixel of padding."""
    from onnx import TensorProto, helper, numpy_helper

    constants = [numpy_helper.from_array(np.ones(1, np.float32), "one")]
    nodes = []

    def add_node(operator: str, *other_inputs: str, **attributes: Any) -> None:
        previous = nodes[-1].output[0] if nodes else "crop"
        nodes.append(helper.make_node(operator, [previous, *other_inputs], [f"value{len(nodes)}"], **attributes))

    for index, layer in enumerate(network.layers):
        _, kernel_size, _, input_count, _ = layer.weights.shape
        weights = layer.weights.transpose(0, 4, 3, 1, 2).reshape(-1, input_count, kernel_size, kernel_size)
        constants.append(numpy_helper.from_array(weights, f"weights{index}"))
        constants.append(numpy_helper.from_array(layer.bias.ravel(), f"bias{index}"))
        pads = [int(index > 0 and kernel_size > 1)] * 4
        geometry = {"kernel_shape": [kernel_size] * 2, "strides": [layer.stride] * 2, "pads": pads}
        add_node("Conv", f"weights{index}", f"bias{index}", **geometry)
        if index == 0:
            add_node("Abs" if network.negative_slope else "Relu")
            add_node("Add", "one")
            add_node("Sqrt")
            add_node("Sub", "one")
        elif index < len(network.layers) - 1:
            add_node("Relu")

    plane_count = network.layers[0].weights.shape[3]
    crop = helper.make_tensor_value_info("crop", TensorProto.FLOAT, [1, plane_count, "height", "width"])
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [1, "outputs", "rows", "columns"])
    graph = helper.make_graph(nodes, "text", [crop], [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def create_session(backend: str, model: bytes) -> Session:
    if backend == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options)
        return lambda crop: session.run(None, {"crop": crop})[0]

    import cv2

    net = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))

    def run_opencv(crop: np.ndarray) -> np.ndarray:
        net.setInput(crop)
        return net.forward()

    return run_opencv


def list_networks() -> list[Any]:
    from monai_ppe.owner.images.text import network

    loaders = (network.load_proposal_network, network.load_refinement_network, network.load_inverted_refinement_network)
    return [load_network(plane_count) for load_network in loaders for plane_count in (1, 2)]


def install_backend(backend: str) -> None:
    """Replace the networks' forward pass in this process, with the models that `main` wrote."""
    from monai_ppe.owner.images.text.network import OUTPUT_COUNT, Network

    model_directory = Path(os.environ["MODEL_DIRECTORY"])
    model_paths = {id(network): model_directory / f"{index}.onnx" for index, network in enumerate(list_networks())}
    sessions: dict[int, Session] = {}

    def compute_outputs(network: Network, crop: np.ndarray) -> np.ndarray:
        if id(network) not in sessions:
            sessions[id(network)] = create_session(backend, model_paths[id(network)].read_bytes())
        outputs = sessions[id(network)](np.ascontiguousarray(crop.transpose(2, 0, 1)[None]))
        return outputs[0, :OUTPUT_COUNT].transpose(1, 2, 0)

    Network.compute_outputs = compute_outputs  # type: ignore[method-assign]


def time_export(backend: str, source: Path, model_directory: Path) -> tuple[float, str]:
    """Return the CPU time of an export with its workers, and its summary line about redaction."""
    with tempfile.TemporaryDirectory() as directory:
        if backend != "own":
            Path(directory, "sitecustomize.py").write_text(_STARTUP_CODE.format(backend=backend))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([directory, str(Path(__file__).parents[2])]),
            "MODEL_DIRECTORY": str(model_directory),
            "ORT_DISABLE_TELEMETRY": "1",
        }
        command = [sys.executable, "-m", "monai_ppe"]
        subprocess.run([*command, "keygen", "key"], cwd=directory, env=environment, check=True, capture_output=True)
        command += ["export", str(source.resolve()), "export", "--key-file", "key"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        output = subprocess.check_output(command, cwd=directory, env=environment, text=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    (summary,) = [line for line in output.splitlines() if line.startswith("Text was")]
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, summary


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--repeats", default=3, show_default=True)
def main(source: Path, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as model_directory:
        for index, network in enumerate(list_networks()):
            Path(model_directory, f"{index}.onnx").write_bytes(build_onnx_model(network))
        for backend in BACKENDS:
            seconds, summary = min(time_export(backend, source, Path(model_directory)) for _ in range(repeats))
            click.echo(f"{backend}: {seconds:.1f} s of CPU time. {summary}")


if __name__ == "__main__":
    main()
