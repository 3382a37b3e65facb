"""Text-free backgrounds: procedural imitations of anatomy, cells, speckle and devices, and a few free photographs.

Each generator returns a float32 image of `SCENE_SIZE` x `SCENE_SIZE`, gray or RGB, with values from about 0 to 1.
"""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

SCENE_SIZE = 256

# From scikit-image's data directory. Each is CC0 or in the public domain.
PHOTOGRAPHS = (
    *("astronaut.png", "brick.png", "camera.png", "cell.png", "chelsea.png", "coffee.png", "coins.png"),
    *("grass.png", "gravel.png", "hubble_deep_field.jpg", "ihc.png", "retina.jpg", "rocket.jpg"),
)

_ROWS, _COLUMNS = np.mgrid[:SCENE_SIZE, :SCENE_SIZE].astype(np.float32)


def generate_scene(rng: Generator, photographs: Path, any_angle: bool) -> np.ndarray:
    """Return an RGB uint8 background: one or two layers, with random overlays, rotation and tone curve."""
    image = _generate_layer(rng, photographs)
    if rng.random() < 0.3:
        blend_weight = _generate_soft_mask(rng)[..., None] if rng.random() < 0.6 else np.float32(rng.uniform(0.2, 0.5))
        image = image * (1 - blend_weight) + _generate_layer(rng, photographs) * blend_weight
    if any_angle and rng.random() < 0.35:
        rotation = cv2.getRotationMatrix2D((SCENE_SIZE / 2, SCENE_SIZE / 2), rng.uniform(0, 360), 1)
        image = cv2.warpAffine(image, rotation, (SCENE_SIZE, SCENE_SIZE), borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.3:
        image = _add_devices(rng, image)
    if rng.random() < 0.15:
        image = _add_constant_margin(rng, image)
    if rng.random() < 0.15:  # bodies are symmetrical
        axis = int(rng.integers(SCENE_SIZE // 8, SCENE_SIZE // 2))
        image = cv2.copyMakeBorder(image[:, axis:], 0, 0, axis, 0, cv2.BORDER_REFLECT)
    if rng.random() < 0.15:  # as in a coarse pyramid level, where every edge is sharp
        half = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        image = cv2.copyMakeBorder(half, *[SCENE_SIZE // 4] * 4, cv2.BORDER_WRAP)
    levels = np.linspace(0, 1, 256) ** sample_log_uniform(rng, 0.6, 1.7)
    gain = sample_log_uniform(rng, 0.5, 1.6) if rng.random() < 0.85 else rng.uniform(1.5, 4)
    curve = (levels - 0.5) * gain + 0.5 + rng.normal(0, 0.12)
    return cv2.LUT(_convert_to_uint8(image), _convert_to_uint8(curve))


def sample_log_uniform(rng: Generator, low: float, height_factor: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(height_factor))))


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma > 0.3 else image


def _generate_layer(rng: Generator, photographs: Path) -> np.ndarray:
    if rng.random() < 0.26:
        return _sample_photograph(rng, photographs)
    generators = (
        _generate_clouds,
        _generate_vessels,
        _generate_dead_leaves,
        _generate_cells,
        _generate_radiograph,
        _generate_cross_section,
        _generate_speckle,
        _generate_pattern,
        _generate_structures,
    )
    weights = np.array([1.5, 2, 2, 3, 4, 4, 3, 1.5, 4])
    image = generators[rng.choice(len(generators), p=weights / weights.sum())](rng)
    if rng.random() < 0.3:
        image = cv2.transpose(image)
    if image.ndim == 2 and rng.random() < 0.2:
        return _apply_random_colormap(rng, image)
    return image if image.ndim == 3 else cv2.merge([image] * 3)


# Layer generators


def _sample_photograph(rng: Generator, directory: Path) -> np.ndarray:
    name = PHOTOGRAPHS[rng.integers(len(PHOTOGRAPHS))]
    photograph = _load_photograph(directory / name, int(rng.choice([1, 1, 2, 2, 3, 4])))
    center = rng.uniform(0.15, 0.85, 2) * photograph.shape[1::-1]
    angle = rng.uniform(0, 360) if rng.random() < 0.6 else 90 * rng.integers(4)
    transform = cv2.getRotationMatrix2D(tuple(center), float(angle), sample_log_uniform(rng, 0.75, 1.6))
    transform[0] *= sample_log_uniform(rng, 0.75, 1.3)
    transform[:, 2] = SCENE_SIZE / 2 - transform[:, :2] @ center
    image = cv2.warpAffine(photograph, transform, (SCENE_SIZE, SCENE_SIZE), borderMode=cv2.BORDER_REFLECT)
    image = image.astype(np.float32) / 255
    if rng.random() < 0.4:
        image = _warp_elastically(rng, image, rng.uniform(1, 8))
    if rng.random() < 0.3:
        return cv2.merge([image[..., rng.integers(3)]] * 3)
    return image


def _generate_clouds(rng: Generator) -> np.ndarray:
    field = _generate_fractal_noise(rng, rng.uniform(0.1, 1.2))
    if rng.random() < 0.5:
        field = np.tanh(field * sample_log_uniform(rng, 1, 6) + rng.normal())
    return 0.5 + field * sample_log_uniform(rng, 0.04, 0.35)


def _generate_vessels(rng: Generator) -> np.ndarray:
    """Thin winding lines and islands, like vessels, folds and trabeculae."""
    feature_size = sample_log_uniform(rng, 3, 24)
    field = _generate_noise(rng, feature_size, sample_log_uniform(rng, 0.4, 2.5)) + 0.3 * _generate_noise(
        rng, feature_size / 2
    )
    if rng.random() < 0.5:
        foreground = np.exp(-np.square((field - rng.uniform(0, 1)) * sample_log_uniform(rng, 1.5, 8)))
    else:
        foreground = ((field - rng.uniform(0, 1.8)) * sample_log_uniform(rng, 0.7, 5)).clip(0, 1)
    if rng.random() < 0.7:
        foreground *= _generate_stripe_mask(rng) if rng.random() < 0.4 else _generate_soft_mask(rng)
    background = rng.uniform(0.05, 0.5) + _generate_fractal_noise(rng, 1.0) * rng.uniform(0, 0.12)
    image = background + foreground * rng.uniform(0.15, 0.8)
    return image if rng.random() < 0.5 else 1 - image


def _generate_dead_leaves(rng: Generator) -> np.ndarray:
    """The dead leaves model: occluding shapes of every size, which have the statistics of natural images."""
    canvas = np.full((SCENE_SIZE, SCENE_SIZE, 3), rng.integers(256), np.uint8)
    palette = _generate_palette(rng, int(rng.integers(3, 30)))
    min_radius = sample_log_uniform(rng, 1.5, 8)
    count = int(sample_log_uniform(rng, 30, 500))
    radii = np.sort(min_radius / rng.uniform(0.02, 1, count))[::-1]
    shapes = rng.random((count, 5))
    for radius, (x, y, aspect_ratio, rotation, kind) in zip(radii.tolist(), shapes.tolist()):
        color = palette[int(kind * 997) % len(palette)]
        outline = ((x * SCENE_SIZE, y * SCENE_SIZE), (2 * radius, 2 * radius * (0.1 + aspect_ratio)), rotation * 180)
        if kind < 0.6:
            cv2.ellipse(canvas, outline, color, -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(canvas, cv2.boxPoints(outline).astype(np.int32), color, cv2.LINE_AA)
    image = _warp_elastically(rng, canvas.astype(np.float32) / 255, rng.uniform(0, 4))
    return image + (_generate_fractal_noise(rng, 0.6) * rng.uniform(0, 0.08))[..., None]


def _generate_cells(rng: Generator) -> np.ndarray:
    """Discs with pale centers or dark rims, and lobed, grainy nuclei."""
    background, body, nucleus = _generate_palette(rng, 3, brightness=(rng.uniform(190, 250), rng.uniform(110, 200), 70))
    canvas = np.full((SCENE_SIZE, SCENE_SIZE, 3), background, np.uint8)
    radius = sample_log_uniform(rng, 3.5, 20)
    count = int(min(350, rng.uniform(0.02, 0.2) * (SCENE_SIZE / radius) ** 2))
    pallor, rim = rng.uniform(0, 1, 2)
    center_color = (np.multiply(body, 1 - pallor) + np.multiply(background, pallor)).tolist()
    for x, y, width_factor, height_factor, kind in rng.random((count, 5)).tolist():
        center = (x * SCENE_SIZE, y * SCENE_SIZE)
        axes = np.array([1.6 + 0.8 * width_factor, 1.6 + 0.8 * height_factor]) * radius
        cv2.ellipse(canvas, (center, axes, kind * 999), body, -1, cv2.LINE_AA)
        cv2.ellipse(canvas, (center, axes * 0.45, kind * 999), center_color, -1, cv2.LINE_AA)
        if rim < 0.3:
            cv2.ellipse(canvas, (center, axes, kind * 999), nucleus, 1, cv2.LINE_AA)
    nuclei = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
    for _ in range(int(rng.integers(1, 4 + 120 // radius))):
        lobes = _generate_curve(rng, rng.uniform(0, SCENE_SIZE, 2), rng.uniform(0.3, 5) * radius, rng.uniform(2, 9))
        _draw_polyline(nuclei, lobes, 255, rng.uniform(0.3, 1.2) * radius)
    feature_size = _generate_noise(rng, rng.uniform(1.5, 5)) * rng.uniform(0, 0.3)
    alpha = (nuclei / np.float32(255) * (0.85 + feature_size)).clip(0, 1)[..., None]
    image = (canvas * (1 - alpha) + np.float32(nucleus) * alpha) / 255
    image = blur_image(_warp_elastically(rng, image, rng.uniform(0, 0.2) * radius, radius), rng.uniform(0, 1.3))
    return image if rng.random() < 0.8 else 1 - image


def _generate_radiograph(rng: Generator) -> np.ndarray:
    """Additive attenuation: soft tissue, crossing ribs with bright edges, and rows of vertebrae or teeth."""
    image = 0.4 + 0.15 * _generate_noise(rng, 90) + _generate_fractal_noise(rng, 0.6) * rng.uniform(0.005, 0.06)
    pitch = sample_log_uniform(rng, 6, 40)
    for _ in range(int(rng.integers(0, 4))):
        arch = np.square(_COLUMNS - rng.uniform(0, SCENE_SIZE)) * rng.normal(0, 0.004)
        phase = (_ROWS + arch + _COLUMNS * rng.normal(0, 0.4) + 3 * _generate_noise(rng, 50)) * (6.28 / pitch)
        wave = np.sin(phase)
        ribs = (wave * 3).clip(-1, 1) + np.exp(-8 * wave * wave) * rng.uniform(0, 1.5)
        image += ribs * _generate_soft_mask(rng) * rng.uniform(0.02, 0.12)
    bones = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
    for _ in range(int(rng.integers(0, 5))):
        _draw_shape_row(rng, bones, pitch * rng.uniform(0.5, 1.2))
    bones = _warp_elastically(rng, bones / np.float32(255), rng.uniform(0.5, 2), rng.uniform(5, 15))
    image += blur_image(bones, rng.uniform(0.6, 2)) * rng.uniform(-0.15, 0.35)
    if rng.random() < 0.3:  # a spine: uneven rungs in a bright column
        rungs = _generate_noise(rng, sample_log_uniform(rng, 1.5, 8), rng.uniform(2, 10))
        image += cv2.transpose(_generate_stripe_mask(rng)) * (rng.uniform(0, 0.3) + rungs * rng.uniform(0.02, 0.1))
    if rng.random() < 0.5:
        image *= 0.1 + 0.9 * _generate_soft_mask(rng)
    return image


def _generate_cross_section(rng: Generator) -> np.ndarray:
    """A body on black, with flat organs, bright pieces of bone, pockets of gas and dotted lungs."""
    canvas = np.full((SCENE_SIZE, SCENE_SIZE), rng.integers(40, 130), np.uint8)
    scale = sample_log_uniform(rng, 0.5, 2)
    for x, y, width_factor, height_factor, kind in rng.random((int(rng.integers(20, 160)), 5)).tolist():
        axes = (scale * (3 + 45 * width_factor**3), scale * (3 + 30 * height_factor**3))
        outline = ((x * SCENE_SIZE, y * SCENE_SIZE), axes, kind * 9999)
        intensity = 0 if kind < 0.15 else 255 if kind > 0.88 else int(60 + 140 * kind)
        cv2.ellipse(canvas, outline, intensity, -1, cv2.LINE_AA)
        if kind * 100 % 1 < 0.2:
            cv2.ellipse(canvas, outline, 255 if kind > 0.4 else 150, 1 + int(2 * width_factor), cv2.LINE_AA)
    for _ in range(int(rng.integers(0, 3))):
        _draw_shape_row(rng, canvas, sample_log_uniform(rng, 5, 25))
    image = _warp_elastically(rng, canvas / np.float32(255), rng.uniform(1, 4) * scale, rng.uniform(7, 20) * scale)
    if rng.random() < 0.5:
        vessels = (_generate_noise(rng, rng.uniform(2, 6)) - rng.uniform(0.6, 1.6)).clip(0, 1)
        lung = _generate_soft_mask(rng)
        image = image * (1 - lung) + vessels * lung * rng.uniform(0.3, 1)
    image += _generate_noise(rng, rng.uniform(1, 2.5)) * rng.uniform(0, 0.06)
    depth = _generate_noise(rng, sample_log_uniform(rng, 30, 160)) + rng.uniform(0, 1)
    shell = np.exp(-np.square(depth * sample_log_uniform(rng, 4, 20) - 1.5)) * (_generate_noise(rng, 14) + 1).clip(0, 1)
    image = np.maximum(image * (depth * 30).clip(0, 1), shell * rng.uniform(0, 1.3))
    return blur_image(image, rng.uniform(0.3, 1.1))


def _generate_speckle(rng: Generator) -> np.ndarray:
    """Ultrasound: grains that are wider than tall, in layers and bright dashes, with patches of Doppler color."""
    feature_size = sample_log_uniform(rng, 1.2, 5)
    stretch = rng.uniform(1.2, 4)
    amplitude = np.hypot(_generate_noise(rng, feature_size, stretch), _generate_noise(rng, feature_size, stretch))
    layers = _generate_noise(rng, sample_log_uniform(rng, 4, 30), rng.uniform(1, 8))
    echo = np.exp(0.7 * layers + _generate_noise(rng, 60)) * amplitude
    image = np.log1p(echo * sample_log_uniform(rng, 0.3, 4)) * rng.uniform(0.15, 0.4)
    image = _warp_elastically(rng, image, rng.uniform(0, 12), 120)
    if rng.random() < 0.5:
        image *= _generate_soft_mask(rng)
    if rng.random() < 0.6:
        return image
    flow = _generate_noise(
        rng, sample_log_uniform(rng, 2, 14), sample_log_uniform(rng, 0.5, 2.5)
    ) * _generate_stripe_mask(rng)
    if rng.random() < 0.5:
        flow = np.abs(flow)  # power Doppler has one color
    speed = (np.abs(flow) - rng.uniform(0.2, 1.2)).clip(0, 1)
    colors = cv2.merge([np.float32(flow > 0) * (0.5 + speed), speed, np.float32(flow < 0) * (0.5 + speed)])
    return np.where(speed[..., None] > 0, colors, image[..., None])


def _generate_pattern(rng: Generator) -> np.ndarray:
    """Gratings, grids and lattices."""
    waves = []
    angle = rng.choice([0, rng.uniform(0, np.pi)])
    for wave_angle in (angle, angle + np.pi / 2):
        along = _COLUMNS * float(np.cos(wave_angle)) + _ROWS * float(np.sin(wave_angle))
        wave = np.sin(along * (6.28 / sample_log_uniform(rng, 3, 40)))
        waves.append(((wave - rng.uniform(-0.8, 0.8)) * sample_log_uniform(rng, 1, 8)).clip(0, 1))
    foreground = (waves[0], waves[0] * waves[1], np.abs(waves[0] - waves[1]))[rng.integers(3)]
    foreground = _warp_elastically(rng, foreground, rng.uniform(0, 5), 60) * (
        _generate_stripe_mask(rng) if rng.random() < 0.5 else _generate_soft_mask(rng)
    )
    image = _generate_clouds(rng) * 0.5 + foreground * rng.uniform(0.1, 0.7)
    return image if rng.random() < 0.5 else 1 - image


def _generate_structures(rng: Generator) -> np.ndarray:
    """Man-made things: panels, rails and rows of windows, keys or knobs, seen at an angle."""
    palette = _generate_palette(rng, 8)
    canvas = np.full((SCENE_SIZE, SCENE_SIZE, 3), palette[0], np.uint8)
    for x, y, width_factor, height_factor, kind in rng.random((int(rng.integers(8, 90)), 5)).tolist():
        corner = (int(x * SCENE_SIZE), int(y * SCENE_SIZE))
        opposite = (int(corner[0] + 150 * width_factor**3), int(corner[1] + 120 * height_factor**3))
        cv2.rectangle(canvas, corner, opposite, palette[int(kind * 997) % 8], -1 if kind < 0.75 else 1)
    for x, y, length, rotation, kind in rng.random((int(rng.integers(0, 60)), 5)).tolist():
        start = np.array([x, y]) * SCENE_SIZE
        heading = np.pi * (rotation if kind < 0.3 else round(rotation) / 2)
        end = start + (5 + 120 * length**2) * np.array([np.cos(heading), np.sin(heading)])
        _draw_polyline(canvas, np.stack([start, end]), palette[int(kind * 997) % 8], 1 + 4 * kind**3)
    for _ in range(int(rng.integers(1, 9))):
        row = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
        _draw_shape_row(rng, row, sample_log_uniform(rng, 4, 24))
        canvas[row > 127] = palette[rng.integers(8)]
    corners = np.float32([[0, 0], [SCENE_SIZE, 0], [SCENE_SIZE, SCENE_SIZE], [0, SCENE_SIZE]])
    view = cv2.getPerspectiveTransform(corners, corners + np.float32(rng.normal(0, rng.uniform(0, 30), (4, 2))))
    image = cv2.warpPerspective(canvas, view, (SCENE_SIZE, SCENE_SIZE), borderMode=cv2.BORDER_REFLECT) / np.float32(255)
    image *= 1 + _generate_noise(rng, sample_log_uniform(rng, 8, 60))[..., None] * rng.uniform(0, 0.3)
    return blur_image(image, rng.uniform(0, 1)) + (_generate_fractal_noise(rng, 0.7) * rng.uniform(0, 0.09))[..., None]


# Overlays


def _add_devices(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Tubes, coiled wires, clips, rulers and traces: as thin and sharp as text."""
    layer = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
    for _ in range(int(rng.integers(1, 9))):
        start = rng.uniform(0, SCENE_SIZE, 2)
        kind = rng.random()
        if kind < 0.4:
            tube = _generate_curve(rng, start, rng.uniform(60, 400), sample_log_uniform(rng, 0.5, 12))
            width = sample_log_uniform(rng, 1, 7)
            _draw_polyline(layer, tube, 255, width)
            if width > 3 and rng.random() < 0.6:
                _draw_polyline(layer, tube, 60, width - 2)
        elif kind < 0.6:
            _draw_polyline(
                layer, _generate_curve(rng, start, rng.uniform(6, 60), rng.uniform(2, 12)), 255, rng.uniform(1, 4)
            )
        elif kind < 0.8:
            _draw_shape_row(rng, layer, sample_log_uniform(rng, 4, 30))
        elif kind < 0.9:
            for radius in rng.uniform(2, 12, 2):
                cv2.circle(layer, start.astype(int), int(radius), 255, int(rng.choice([-1, 1, 2])), cv2.LINE_AA)
        else:
            along = np.arange(SCENE_SIZE)
            beats = np.sin(along / rng.uniform(3, 14)) ** 31 * rng.uniform(3, 25)
            _draw_polyline(layer, np.stack([along, start[1] + beats + rng.normal(0, 0.7, SCENE_SIZE)], axis=1), 255, 1)
    alpha = blur_image(layer / np.float32(255), rng.uniform(0, 1.1))[..., None] * rng.uniform(0.2, 1)
    color = np.float32(rng.choice([0, 1, 1, 1]) if rng.random() < 0.85 else rng.integers(2, size=3))
    return image * (1 - alpha) + color * alpha


def _add_constant_margin(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Collimation, padding and the constant panels that scanners annotate."""
    angle = rng.choice([np.pi / 2 * rng.integers(4), rng.uniform(0, 2 * np.pi)])
    along = (_COLUMNS - SCENE_SIZE / 2) * float(np.cos(angle)) + (_ROWS - SCENE_SIZE / 2) * float(np.sin(angle))
    outside = along > rng.uniform(-80, 80)
    return np.where(outside[..., None], np.float32(rng.choice([0, 0, 0, 1, rng.random()])), image)


def _draw_shape_row(rng: Generator, canvas: np.ndarray, pitch: float) -> None:
    """One shape, repeated along a gentle curve."""
    position = rng.uniform(0, SCENE_SIZE, 2)
    heading = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    curvature = rng.choice([0, rng.normal(0, 0.08)])
    axes = pitch * np.array([rng.uniform(0.1, 0.85), sample_log_uniform(rng, 0.2, 2)])
    thickness = int(rng.choice([-1, -1, -1, 1, 2]))
    is_round = rng.random() < 0.5
    size_jitter = rng.choice([0, 0.15])
    for _ in range(int(rng.integers(4, 20))):
        outline = (position, axes * np.exp(rng.normal(0, size_jitter, 2)), np.degrees(heading))
        if is_round:
            cv2.ellipse(canvas, outline, 255, thickness, cv2.LINE_AA)
        else:
            cv2.drawContours(canvas, [cv2.boxPoints(outline).astype(np.int32)], 0, 255, thickness, cv2.LINE_AA)
        position = position + pitch * np.array([np.cos(heading), np.sin(heading)])
        heading += curvature


# Drawing primitives


def _generate_noise(rng: Generator, feature_size: float, stretch: float = 1) -> np.ndarray:
    """Smooth noise of about unit variance, with features `feature_size` pixels tall and `stretch` times as wide."""
    shape = (int(SCENE_SIZE / feature_size) + 2, int(SCENE_SIZE / max(1, feature_size * stretch)) + 2)
    return cv2.resize(rng.standard_normal(shape, np.float32), (SCENE_SIZE, SCENE_SIZE), interpolation=cv2.INTER_CUBIC)


def _generate_fractal_noise(rng: Generator, smoothness: float) -> np.ndarray:
    field = sum(
        _generate_noise(rng, feature_size * rng.uniform(0.8, 1.3)) * feature_size**smoothness
        for feature_size in (2, 4, 9, 20, 50)
    )
    return field / field.std()


def _generate_soft_mask(rng: Generator) -> np.ndarray:
    field = _generate_noise(rng, sample_log_uniform(rng, 20, 120), sample_log_uniform(rng, 0.5, 3))
    return ((field + rng.normal(0, 0.5)) * sample_log_uniform(rng, 1, 30) + 0.5).clip(0, 1)


def _generate_stripe_mask(rng: Generator) -> np.ndarray:
    """Stripes about as tall as lines of text, as hard negatives."""
    height = sample_log_uniform(rng, 8, 50)
    rows = _ROWS + _COLUMNS * rng.normal(0, 0.1) + _generate_noise(rng, 30) * height * rng.uniform(0, 0.2)
    wave = np.sin(rows * (2 / height) + rng.uniform(0, 6.28))
    return ((wave - 0.5) * sample_log_uniform(rng, 3, 20)).clip(0, 1)


def _warp_elastically(rng: Generator, image: np.ndarray, amplitude: float, feature_size: float = 20) -> np.ndarray:
    columns = _COLUMNS + amplitude * _generate_noise(rng, feature_size)
    rows = _ROWS + amplitude * _generate_noise(rng, feature_size)
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _generate_curve(rng: Generator, start: np.ndarray, length: float, curvature: float) -> np.ndarray:
    steps = 40
    heading_changes = np.interp(np.arange(steps), np.linspace(0, steps, 5), rng.normal(0, curvature / steps, 5))
    headings = rng.uniform(0, 2 * np.pi) + heading_changes.cumsum()
    displacements = np.stack([np.cos(headings), np.sin(headings)], axis=1) * length / steps
    return start + displacements.cumsum(axis=0)


def _draw_polyline(canvas: np.ndarray, points: np.ndarray, intensity: int | list[float], width: float) -> None:
    fixed_points = (points * 16).astype(np.int32)
    cv2.polylines(canvas, [fixed_points], False, intensity, max(1, round(width)), cv2.LINE_AA, shift=4)


def _generate_palette(rng: Generator, count: int, brightness: tuple[float, ...] | None = None) -> list[list[float]]:
    grays = rng.uniform(0, 255, count) if brightness is None else np.array(brightness)
    tints = rng.normal(0, rng.choice([0, 15, 40]), (count, 3))
    return (grays[:, None] + tints).clip(0, 255).tolist()


def _apply_random_colormap(rng: Generator, image: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, 1, 4)
    colors = stops + rng.normal(0, 0.2, (3, 4))
    table = np.stack([np.interp(np.linspace(0, 1, 256), stops, channel) for channel in colors], axis=1)
    return table.astype(np.float32)[_convert_to_uint8(image)]


def _convert_to_uint8(image: np.ndarray) -> np.ndarray:
    return (image * 255 + 0.5).clip(0, 255).astype(np.uint8)


@cache
def _load_photograph(path: Path, downscale_factor: int) -> np.ndarray:
    return cv2.resize(
        cv2.imread(str(path)), None, fx=1 / downscale_factor, fy=1 / downscale_factor, interpolation=cv2.INTER_AREA
    )
