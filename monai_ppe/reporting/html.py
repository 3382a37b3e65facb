"""Self-contained HTML pages. Every value is escaped, so user input is never markup."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_ppe.core.files import atomic_write, encode_png


def write_page(path: Path, template: str, *, private: bool = False, **values: Any) -> None:
    """Render `template` with `values` to `path`. With `private`, only the file's owner can read it."""
    with atomic_write(path, private=private) as file:
        file.write(_get_environment().get_template(template).render(values))


@cache
def _get_environment() -> Environment:
    environment = Environment(loader=PackageLoader("monai_ppe.reporting"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "encode_image": encode_image_url,
        "encode_plot": encode_plot_url,
        "format_number": _format_number,
        "format_percent": "{:.1%}".format,
    }
    return environment


def encode_image_url(image: np.ndarray) -> str:
    return _encode_data_url(encode_png(image))


def encode_plot_url(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return _encode_data_url(buffer.getvalue())


def _encode_data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _format_number(value: float | None, decimal_places: int = 3) -> str:
    return "n/a" if value is None else f"{value:.{decimal_places}f}"
