"""The results of all attacks on one export."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monai_ppe.audit.attack_registry import ATTACKS, LEARNED_RECONSTRUCTION
from monai_ppe.audit.attack_result import AttackResult, run_attack
from monai_ppe.audit.equivalent_resolution import ReconstructionQuality, compute_equivalent_resolution
from monai_ppe.audit.image_store import SliceStore, get_sample_id
from monai_ppe.audit.leaks import LEAKS, NAMES, Leak
from monai_ppe.audit.preconditions import record_skip, require_condition, require_intact_tiles, require_tile_bags
from monai_ppe.audit.sample import AuditSample
from monai_ppe.audit.shifted_copies import compute_unique_match_rate, get_shifted_copy_limits
from monai_ppe.audit.volume_outline import OutlineResult, attack_outline
from monai_ppe.core.progress import track_progress

UNIQUE_MATCHING = "Pinning joins with a moved copy"
OUTLINE = "Outline from slice areas"


class UniqueMatchResult(NamedTuple):
    rate: float
    corrected_rate: float
    limit: float


@dataclass
class AuditResult:
    """Each dictionary is keyed by attack name."""

    attack_results: dict[str, AttackResult] = field(default_factory=dict)
    unique_matches: dict[str, UniqueMatchResult] = field(default_factory=dict)
    leaks: dict[str, Leak] = field(default_factory=dict)
    skip_reasons: dict[str, str] = field(default_factory=dict)
    outline: OutlineResult | None = None

    def run_attacks(self, sample: AuditSample, name_suffix: str, *, thorough: bool) -> None:
        """Run each attack that applies to `sample`, and record why the others were skipped."""
        for attack in track_progress(ATTACKS, "attacking", unit="attacks"):
            name = attack.name + name_suffix
            is_zone_attack = attack.name == LEARNED_RECONSTRUCTION and sample.spec.zones > 1
            runs_by_default = not attack.requires_training or is_zone_attack
            with record_skip(self.skip_reasons, name):
                require_condition(thorough or runs_by_default, "the attack trains a network; add --thorough")
                self.attack_results[name] = run_attack(attack._replace(name=name), sample)
        with record_skip(self.skip_reasons, UNIQUE_MATCHING + name_suffix):
            self.unique_matches[UNIQUE_MATCHING + name_suffix] = _measure_unique_matches(sample)
        for name, measure_leak in LEAKS.items():
            with record_skip(self.skip_reasons, name + name_suffix):
                self.leaks[name + name_suffix] = measure_leak(sample)
        if isinstance(sample.store, SliceStore):
            with record_skip(self.skip_reasons, OUTLINE):
                require_intact_tiles(sample)
                prior_id = get_sample_id(sample.unrelated_ids[0]) if sample.unrelated_ids else None
                self.outline = attack_outline(sample.store, get_sample_id(sample.target_ids[0]), prior_id)

    def list_successful_attacks(self, *, is_text_redacted: bool) -> list[str]:
        names = [name for name, attack_result in self.attack_results.items() if attack_result.is_recovered]
        names += [name for name, matches in self.unique_matches.items() if matches.corrected_rate >= matches.limit]
        if is_text_redacted:  # one correct guess can be chance
            names += [name for name, leak in self.leaks.items() if name.startswith(NAMES) and leak.found > 1]
        return names

    @property
    def learned_reconstruction(self) -> AttackResult | None:
        results = self.attack_results.items()
        return next((result for name, result in results if name.startswith(LEARNED_RECONSTRUCTION)), None)

    def compute_reconstruction_quality(self) -> ReconstructionQuality | None:
        if self.learned_reconstruction is None:
            return None
        image_results = self.learned_reconstruction.image_results
        originals = np.stack([image_result.plaintext for image_result in image_results])
        reconstructions = np.stack([image_result.reconstruction for image_result in image_results])
        return compute_equivalent_resolution(originals, reconstructions)

    def get_leak(self, name: str) -> Leak | None:
        return next((leak for full_name, leak in self.leaks.items() if full_name.startswith(name)), None)


def _measure_unique_matches(sample: AuditSample) -> UniqueMatchResult:
    """This attack is fast, so it runs on uncropped images, and on 24 more than the targets."""
    require_tile_bags(sample)
    originals = (sample.decrypt_image(image_id) for image_id in sample.target_ids + sample.get_other_ids(24))
    rates = [compute_unique_match_rate(image, sample.cipher, sample.spec) for image in originals]
    rate, corrected_rate = np.mean(rates, axis=0).tolist()
    return UniqueMatchResult(rate, corrected_rate, get_shifted_copy_limits(sample.spec).unique_match_rate)
