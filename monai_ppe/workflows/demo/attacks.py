"""Attack the same source image under each of the demo's ciphers."""

from contextlib import suppress
from pathlib import Path

from monai_ppe.audit.attack_registry import ATTACKS
from monai_ppe.audit.attack_result import ImageResult, run_attack
from monai_ppe.audit.image_store import TARGET_COUNT
from monai_ppe.audit.preconditions import AttackNotApplicableError
from monai_ppe.audit.sample import AuditSample
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Export
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index import open_index
from monai_ppe.owner.index.history import History

_CIPHERTEXT_ONLY_ATTACKS = ("Jigsaw, one image", "Jigsaw, many images", "Unshuffle, then jigsaw")


def attack_common_image(export_directories: list[Path], key_file: Path) -> list[ImageResult]:
    """Return, for each export, the best ciphertext-only reconstruction of one image that all of them contain."""
    image_ids = _find_common_image(export_directories, key_file)
    return [
        _attack_image(AuditSample(directory, key_file), image_id)
        for directory, image_id in zip(export_directories, image_ids)
    ]


def _find_common_image(export_directories: list[Path], key_file: Path) -> list[str]:
    """Return one source frame's id in each export. An id depends on the cipher, so the index must match them."""
    with open_index(Secret.load(key_file), write=False) as index:
        history = History(index)
        ids_by_export = [_map_frames_to_ids(history, Export(directory)) for directory in export_directories]
    for frame in ids_by_export[0]:
        if all(frame in ids for ids in ids_by_export):
            return [ids[frame] for ids in ids_by_export]
    raise PPEError(f"The exports {', '.join(map(str, export_directories))} have no image in common; check --data.")


def _map_frames_to_ids(history: History, export: Export) -> dict[tuple[str, int], str]:
    return {
        (origin.source_uri, origin.frame): image_id
        for image_id in export.ids
        for origin in history.find_origins(image_id)
    }


def _attack_image(sample: AuditSample, image_id: str) -> ImageResult:
    """Return the reconstruction of `image_id` that has the highest Nc."""
    # Under a shared key, other images help the attacker. Otherwise each image is a separate puzzle.
    target_count = TARGET_COUNT if sample.traits.has_shared_key else 1
    sample = sample.full_size
    sample.ids = sorted(sample.ids, key=lambda other_id: other_id != image_id)
    sample.target_ids = sample.ids[:target_count]
    sample.ciphertext, sample.plaintext = sample.load_images(sample.target_ids)
    results = []
    for attack in ATTACKS:
        if attack.name in _CIPHERTEXT_ONLY_ATTACKS:
            with suppress(AttackNotApplicableError):
                results += [result for result in run_attack(attack, sample).image_results if result.id == image_id]
    return max(results, key=lambda result: result.scores.nc or 0)
