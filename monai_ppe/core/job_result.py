"""Convert a job's result to built-in types, for `--json` and for a scheduler."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any

# The metadata of a field that is left out, since a scheduler stores and logs what a job returns.
PATIENT_DATA = {"is_patient_data": True}


class JobResult:
    """The base class of each job's result."""

    def to_dict(self) -> dict[str, Any]:
        """Return the `result` of the command's `--json`. Unlike this object, an Airflow task can return it."""
        return convert_to_json(self)


def convert_to_json(value: Any) -> Any:
    """An array is an image, which is patient data, and becomes null. So does a number that JSON lacks."""
    match value:
        case _ if is_dataclass(value):
            names = [field.name for field in fields(value) if field.metadata != PATIENT_DATA]
            return {name: convert_to_json(getattr(value, name)) for name in names}
        case tuple() if hasattr(value, "_asdict"):
            return convert_to_json(value._asdict())
        case Mapping():
            return {name: convert_to_json(item) for name, item in value.items()}
        case list() | tuple():
            return [convert_to_json(item) for item in value]
        case PathLike():
            return fspath(value)
        case bool():
            return value
        case str():
            return str(value)  # not a `StrEnum`
        case Integral():
            return int(value)
        case Real() if math.isfinite(value):
            return float(value)
        case _:
            return None
