"""The forward pass of the text detector's networks, because `export` must start without torch.

An export takes longer with OpenCV or ONNX Runtime (`benchmarks.speed.convolution_backends`). Sums run
in a fixed order, so every CPU with fused multiply-add detects the same text.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

LANE_COUNT = 16  # output channels in one vector
_BATCH_SIZE = 6  # pixels computed together; their sums, a weight and a value fit the 16 registers of AVX2


class Layer(NamedTuple):
    weights: np.ndarray  # (groups, kernel_size, kernel_size, input channels, LANE_COUNT)
    bias: np.ndarray  # (groups, LANE_COUNT)
    stride: int


@njit(cache=True, nogil=True)
def run_layers(crop: np.ndarray, layers: tuple[Layer, ...], negative_slope: float) -> np.ndarray:
    """Apply the layers to a float32 crop of shape (H + 2, W + 2, C), whose outer pixels are padding.

    The first layer has a square root activation with `negative_slope`, the last has none, and the others have ReLU.
    """
    features = crop
    is_repeat = _find_repeats(crop)
    for index in range(len(layers)):
        is_repeat = _propagate_repeats(is_repeat, layers[index])
        features = _convolve(features, layers[index], is_repeat)
        if index == 0:
            _apply_square_root_activation(features.reshape(-1), np.float32(negative_slope))
        elif index < len(layers) - 1:
            _apply_relu(features.reshape(-1))
    return features


@njit(cache=True, nogil=True)
def _find_repeats(crop: np.ndarray) -> np.ndarray:
    """Return whether each pixel equals its left neighbor. The first column is undefined."""
    height, width, channels = crop.shape
    is_repeat = np.ones(height * width, np.bool_)
    values = crop.reshape(-1)
    next_values = values[channels:]
    is_next_repeat = is_repeat[1:]
    if channels == 1:  # a separate loop, which the compiler vectorizes
        for index in range(len(next_values)):
            is_next_repeat[index] = next_values[index] == values[index]
    else:
        for channel in range(channels):
            for pixel in range(len(is_next_repeat)):
                offset = np.uint64(pixel * channels + channel)
                is_next_repeat[pixel] &= next_values[offset] == values[offset]
    return is_repeat.reshape(height, width)


@njit(cache=True, nogil=True)
def _propagate_repeats(is_repeat: np.ndarray, layer: Layer) -> np.ndarray:
    """An output pixel repeats its left neighbor if their input windows are equal, as in the air around a patient."""
    padded_height, padded_width = is_repeat.shape
    kernel_size, stride = layer.weights.shape[1], layer.stride
    height = (padded_height - 2) // stride
    width = (padded_width - 2) // stride
    result = np.zeros((height + 2, width + 2), np.bool_)
    result[0] = True  # rows of padding
    result[-1] = True
    window_offset = _get_window_offset(layer)
    column_flags = np.empty(padded_width, np.uint8)  # 1 if a column repeats in every row of the window
    span = stride + kernel_size - 1  # the columns of two adjacent windows, without the first
    span_flags = np.empty((width - 1) * stride, np.uint8)
    for y in range(height):
        column_flags[:] = 1
        for row in range(kernel_size):
            _intersect_flags(column_flags, is_repeat[y * stride + window_offset + row].view(np.uint8))
        span_flags[:] = 1
        for column in range(span):
            _intersect_flags(span_flags, column_flags[window_offset + 1 + column :])
        for x in range(width - 1):
            result[y + 1, x + 2] = span_flags[x * stride]
    return result


@njit(cache=True, nogil=True, inline="always")
def _intersect_flags(flags: np.ndarray, other_flags: np.ndarray) -> None:
    for index in range(min(len(flags), len(other_flags))):
        flags[index] &= other_flags[index]


@njit(cache=True, nogil=True)
def _get_window_offset(layer: Layer) -> int:
    """Return the first row and column of the first output pixel's window, in the padded input."""
    return (2 + layer.stride - layer.weights.shape[1]) // 2


@njit(cache=True, nogil=True)
def _convolve(features: np.ndarray, layer: Layer, is_repeat: np.ndarray) -> np.ndarray:
    """Return (H / stride + 2, W / stride + 2, output channels), padded with zeros. A repeat is copied, not computed."""
    _, padded_width, channels = features.shape
    weights, bias, stride = layer
    height, width = is_repeat.shape[0] - 2, is_repeat.shape[1] - 2
    output_channels = bias.size
    result = np.zeros((height + 2, width + 2, output_channels), np.float32)

    # The flat offsets of each pixel's input window and of its output. The padding entries repeat the last pixel.
    window_offset = _get_window_offset(layer)
    input_offsets = np.empty(height * width + _BATCH_SIZE, np.int64)
    output_offsets = np.empty(height * width + _BATCH_SIZE, np.int64)
    pixel_count = 0
    for y in range(height):
        for x in range(width):
            input_pixel = (y * stride + window_offset) * padded_width + x * stride + window_offset
            input_offsets[pixel_count] = input_pixel * channels
            output_offsets[pixel_count] = ((y + 1) * (width + 2) + x + 1) * output_channels
            pixel_count += not is_repeat[y + 1, x + 1]
    input_offsets[pixel_count:][:_BATCH_SIZE] = input_offsets[pixel_count - 1]
    output_offsets[pixel_count:][:_BATCH_SIZE] = output_offsets[pixel_count - 1]

    for group in range(len(weights)):
        group_weights = weights[group]
        group_bias = bias[group]
        group_result = result.reshape(-1)[group * LANE_COUNT :]
        for first in range(0, pixel_count, _BATCH_SIZE):
            _sum_windows(features, group_weights, group_bias, group_result, input_offsets, output_offsets, first)

    values = result.reshape(-1)
    for y in range(1, height + 1):
        for x in range(2, width + 1):
            if is_repeat[y, x]:
                # Unsigned indices need no check for wraparound, so the copy is vectorized.
                target = np.uint64((y * (width + 2) + x) * output_channels)
                source = target - np.uint64(output_channels)
                for channel in range(np.uint64(output_channels)):
                    values[target + channel] = values[source + channel]
    return result


@njit(cache=True, nogil=True)
def _apply_square_root_activation(values: np.ndarray, negative_slope: np.float32) -> None:
    one = np.float32(1)
    for index in range(len(values)):
        values[index] = np.sqrt(max(values[index], values[index] * negative_slope) + one) - one


@njit(cache=True, nogil=True)
def _apply_relu(values: np.ndarray) -> None:
    """A float and its bits as an integer have the same sign, and the integer maximum is several times faster."""
    bits = values.view(np.int32)
    for index in range(len(bits)):
        bits[index] = max(bits[index], np.int32(0))


@intrinsic
def _sum_windows(
    typing_context: Any,
    features: Any,
    weights: Any,
    bias: Any,
    result: Any,
    input_offsets: Any,
    output_offsets: Any,
    first: Any,
) -> Any:
    """The innermost loops, written as vector instructions because numba does not vectorize them.

    For each of `_BATCH_SIZE` pixels from `first`, with `window` the features that start at `input_offsets[pixel]`:

        result[output_offsets[pixel] :][:LANE_COUNT] = bias + sum(window[row, i] * weights[row, i] for all row, i)
    """
    signature = types.void(features, weights, bias, result, input_offsets, output_offsets, first)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[:6], arguments)
        ]
        features, weights, bias, result, input_offsets, output_offsets = (array.data for array in arrays)
        vector_type = ir.VectorType(ir.FloatType(), LANE_COUNT)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector_type, [vector_type] * 3), f"llvm.fmuladd.v{LANE_COUNT}f32"
        )

        def create_int64(value: int) -> Any:
            return ir.Constant(ir.IntType(64), value)

        def get_vector_pointer(pointer: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [offset]), vector_type.as_pointer())

        def broadcast_scalar(value: Any) -> Any:
            scalar_vector = builder.insert_element(ir.Constant(vector_type, None), value, create_int64(0))
            lane_indices = ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), None)
            return builder.shuffle_vector(scalar_vector, scalar_vector, lane_indices)

        _, padded_width, channels = cgutils.unpack_tuple(builder, arrays[0].shape)
        kernel_size = builder.extract_value(arrays[1].shape, 0)
        image_row_length = builder.mul(padded_width, channels)
        window_row_length = builder.mul(kernel_size, channels)
        pixels = [builder.add(arguments[6], create_int64(index)) for index in range(_BATCH_SIZE)]
        windows = [builder.gep(features, [builder.load(builder.gep(input_offsets, [pixel]))]) for pixel in pixels]
        initial_sum = builder.load(get_vector_pointer(bias, create_int64(0)), align=4)
        sums = [cgutils.alloca_once_value(builder, initial_sum) for _ in pixels]

        with cgutils.for_range(builder, kernel_size) as row, cgutils.for_range(builder, window_row_length) as element:
            window_index = builder.add(builder.mul(row.index, image_row_length), element.index)
            weight_index = builder.add(builder.mul(row.index, window_row_length), element.index)
            weight = builder.load(
                get_vector_pointer(weights, builder.mul(weight_index, create_int64(LANE_COUNT))), align=4
            )
            for window, total in zip(windows, sums):
                value = broadcast_scalar(builder.load(builder.gep(window, [window_index])))
                builder.store(builder.call(multiply_add, [value, weight, builder.load(total)]), total)

        for pixel, total in zip(pixels, sums):
            target = get_vector_pointer(result, builder.load(builder.gep(output_offsets, [pixel])))
            builder.store(builder.load(total), target, align=4)

    return signature, generate_code
