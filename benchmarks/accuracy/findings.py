"""Detection and localization of synthetic findings: python -m benchmarks.accuracy.findings COMMAND DATA WORK"""

import json

import click
import numpy as np
import torch

from benchmarks.accuracy.default_cipher import export_with_zones, train_model
from benchmarks.common.synthetic_findings import DEFAULT_CONTRAST, FINDINGS, RADII, generate_images
from benchmarks.common.workspace import Workspace, pass_workspace
from monai_ppe import Cipher, load_model
from monai_ppe.owner.images.preprocessing import prepare_image
from monai_ppe.workflows.predict.explain import compute_evidence_map

main = click.Group(help=__doc__)

_ZONES = 7
_ZONE_SIZE = 224 // _ZONES


@main.command("table")
@pass_workspace
def print_table(workspace: Workspace) -> None:
    """Print each finding's test AUC, from the results of `benchmarks.accuracy.default_cipher score findings`."""
    columns = {}
    for path in sorted(workspace.directory.glob("accuracy-findings-*-test.json")):
        saved = json.loads(path.read_text())
        columns.setdefault("histogram", [saved["seeds"][0]["histogram"]])
        columns[saved["name"]] = saved["seeds"]
    rows = []
    for index, finding in enumerate(FINDINGS):
        aucs = [np.mean([scores["per_class"][f"f{index}"]["auc"] for scores in seeds]) for seeds in columns.values()]
        rows.append([finding, *(f"{auc:.2f}" for auc in aucs)])
    workspace.write_table("findings", ["Synthetic finding", *columns], rows)


@main.command("explain")
@click.option("--images", "image_count", default=40, show_default=True, help="The number of images for each finding.")
@click.option("--split", type=click.Choice(["val", "test"]), default="test", show_default=True)
@pass_workspace
def measure_localization(workspace: Workspace, image_count: int, split: str) -> None:
    """Measure how often the peak of `predict --explain` is in the correct zone, for detected localized findings."""
    export = export_with_zones(workspace, "findings", _ZONES)
    model = load_model(train_model(workspace, export, seed=0) / "model.pt")
    cipher = Cipher.from_spec(workspace.get_key(), model.spec.cipher)
    hits: dict[str, list[tuple[bool, bool]]] = {finding: [] for finding in RADII}
    for synthetic in generate_images(workspace.data_directory / "covid-cxr", DEFAULT_CONTRAST):
        pending_findings = [finding for finding in RADII if len(hits[finding]) < image_count]
        if synthetic.split != split or not pending_findings:
            continue
        plaintext = prepare_image(synthetic.image[None], size=None, redact_text=True).pixels
        with torch.no_grad():
            logits = model(torch.from_numpy(cipher.scramble(plaintext[None])))[0]
        for finding in pending_findings:
            index = FINDINGS.index(finding)
            if synthetic.is_present[index] and logits[index] > 0:
                evidence = compute_evidence_map(model, cipher, plaintext, index)
                hits[finding].append(_score_peak(evidence, synthetic.positions[finding], RADII[finding]))
    rows = [
        [finding, len(finding_hits), *(f"{rate:.0%}" for rate in np.mean(finding_hits, 0))]
        for finding, finding_hits in hits.items()
        if finding_hits
    ]
    workspace.write_table(
        f"explain-{split}", ["Finding", "Images", "Peak in an overlapping zone", "Peak in the center's zone"], rows
    )


def _score_peak(evidence: np.ndarray, center: tuple[float, float], radius: float) -> tuple[bool, bool]:
    """Return whether the peak's zone is within `radius` of `center`, and whether it contains `center`."""
    row, column = np.unravel_index(evidence.argmax(), evidence.shape)
    corner = np.array([column, row]) // _ZONE_SIZE * _ZONE_SIZE - 0.5
    distance = np.linalg.norm(np.clip(center, corner, corner + _ZONE_SIZE) - center)
    return bool(distance < radius), bool(distance == 0)


if __name__ == "__main__":
    main()
