"""Detect an index that is missing, or older than the key's generation counter."""

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.generation import get_counter_path, read_counter
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index.database import Index, get_sidecar_path, has_index_file

GAP_WARNING = (
    "Some splits are unknown: this key continued from an older index, and the exports that it lost may have sent test "
    "patients for training, or images of which later ones are copies."
)


def check_is_latest(index: Index | None, secret: Secret) -> None:
    """An older or empty index lacks patients' splits and sent images, so reject it."""
    if reason := describe_rollback(index, secret):
        raise PPEError(
            f"{reason}. Restore it from your backup. If the latest index is lost, make a new key, or run "
            f"`monai-ppe accept-index --key-file {secret.path}` to continue without it. Your exports are untouched."
        )


def describe_rollback(index: Index | None, secret: Secret) -> str | None:
    """Return why `index` may not be the latest, or None if it is. Pass None if there is no index file."""
    path = get_sidecar_path(secret, "index")
    counter_path = get_counter_path(secret.path)
    counter = read_counter(secret.path, secret.fingerprint)
    if counter is None and (secret.requires_counter or counter_path.exists()):
        return f"The counter {counter_path} is missing or corrupt, so {path} cannot be shown to be the latest index"
    has_exported = (counter is not None and counter.number > 0) or get_sidecar_path(secret, "reports").exists()
    if index is None or not has_index_file(secret):
        return f"The index {path} is missing or empty, though this key has exported" if has_exported else None
    if counter is not None and not index.generations.has_generation(counter):
        return f"The index {path} is not the latest: it lacks generation {counter.number}, which {counter_path} records"
    return None
