"""Show which slices of a volume supported its result, and trace them to their source frames."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from monai_ppe.owner.results.aggregation import MAX_KEY_SLICE_COUNT, SliceReference

_PANEL_SIZE = 320  # px
_CHART_HEIGHT = 120  # px
_MARGIN = 28  # px, for a caption
_KEY_COLOR = (255, 64, 0)
_BAR_COLOR = (150, 150, 150)
_TEXT_COLOR = (255, 255, 255)


def weigh_frames(
    frames_by_slice: Sequence[Sequence[SliceReference]], slice_weights: np.ndarray
) -> tuple[SliceReference, ...]:
    """Return each source frame once, with its share of the weights of the slices that it contributes to.

    If all slices come from the same frames, as in a resliced series, no frame stands out and the weights are 0.
    """
    weights: dict[SliceReference, float] = defaultdict(float)
    is_traceable = len({frames[0] for frames in frames_by_slice if frames}) > 1
    for frames, weight in zip(frames_by_slice, slice_weights, strict=True):
        for frame in frames:
            weights[frame] += float(weight) / len(frames) * is_traceable
    return tuple(frame._replace(weight=weight) for frame, weight in weights.items())


def draw_key_slices(plaintext: np.ndarray, slice_weights: np.ndarray) -> np.ndarray:
    """Return an RGB CHW image: the heaviest slices of a uint8 (C, H, W, D) volume, above a chart of every weight."""
    slice_count = len(slice_weights)
    heaviest_indices = np.argsort(-slice_weights, kind="stable")[:MAX_KEY_SLICE_COUNT]
    key_indices = [int(index) for index in heaviest_indices if slice_weights[index] > 0]
    width = MAX_KEY_SLICE_COUNT * _PANEL_SIZE
    chart_bottom = 2 * _MARGIN + _PANEL_SIZE + _CHART_HEIGHT
    canvas = np.zeros((chart_bottom + _MARGIN, width, 3), np.uint8)
    for rank, index in enumerate(key_indices):
        left = rank * _PANEL_SIZE
        pixels = np.ascontiguousarray(plaintext[..., index].transpose(1, 2, 0))
        panel = cv2.resize(pixels, (_PANEL_SIZE, _PANEL_SIZE), interpolation=cv2.INTER_CUBIC)
        canvas[_MARGIN : _MARGIN + _PANEL_SIZE, left : left + _PANEL_SIZE] = np.atleast_3d(panel)
        _draw_caption(canvas, f"Slice {index + 1}: {slice_weights[index]:.0%} of the evidence", left, _MARGIN)

    bar_heights = _CHART_HEIGHT * slice_weights / max(slice_weights.max(), np.finfo(np.float32).tiny)
    for index in [*range(slice_count), *key_indices]:  # key slices last, since bars may share a column
        left = index * width // slice_count
        right = max(left, (index + 1) * width // slice_count - 2)
        color = _KEY_COLOR if index in key_indices else _BAR_COLOR
        cv2.rectangle(canvas, (left, chart_bottom - round(bar_heights[index])), (right, chart_bottom), color, -1)
    _draw_caption(canvas, f"The weights of slices 1 to {slice_count}", 0, len(canvas))
    return canvas.transpose(2, 0, 1).copy()


def _draw_caption(canvas: np.ndarray, text: str, left: int, bottom: int) -> None:
    cv2.putText(canvas, text, (left + 6, bottom - 9), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _TEXT_COLOR, 1, cv2.LINE_AA)
