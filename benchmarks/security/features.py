"""Attack the `features` scheme. Each command makes one table of docs/security.md.

python -m benchmarks.security.features COMMAND DATA WORK
"""

import click
import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score

from benchmarks.common.workspace import Workspace, pass_workspace
from benchmarks.security.feature_crops import measure_crops
from benchmarks.security.feature_membership import MembershipExperiment
from benchmarks.security.feature_reconstruction import ReconstructionExperiment
from benchmarks.security.feature_sets import FeatureSet
from monai_ppe.audit.features.known_projection import THUMBNAIL_LIMITS, to_vectors
from monai_ppe.audit.features.name_guessing import guess_names
from monai_ppe.audit.leaks import match_patients
from monai_ppe.core.approved_settings import MAX_COMPONENT_COUNT
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.feature_cipher import FeatureCipher

FILE_COUNTS = {"nih-findings": 5000, "blood-cells": 6000, "cifar10": 10_000, "imagenette": 300}

data_set_option = click.option(
    "--data-set", "names", type=click.Choice(list(FILE_COUNTS)), multiple=True, default=list(FILE_COUNTS)
)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("reconstruct")
@data_set_option
@click.option("--zones", "zone_counts", multiple=True, default=[1, 2])
@click.option(
    "--components", "component_counts", type=int, multiple=True, help="By default, the most for private data."
)
@click.option("--inverted", "inverted_count", default=6, help="The number of images for gradient descent.")
@click.option("--control", "with_control", is_flag=True, help="Also invert thumbnails, and attack 7 zones of tiles.")
@pass_workspace
def measure_reconstruction(
    workspace: Workspace,
    names: list[str],
    zone_counts: list[int],
    component_counts: list[int],
    inverted_count: int,
    with_control: bool,
) -> None:
    """Reconstruct images with the projection, and compare with the thumbnails that set the limits."""
    rows = []
    for name in names:
        feature_set = FeatureSet(workspace, name, FILE_COUNTS[name])
        experiment = ReconstructionExperiment(feature_set, inverted_count)
        for component_count in component_counts or [feature_set.default_component_count]:
            for zones in zone_counts:
                rows += experiment.measure_setting(zones, component_count, with_control=with_control)
    headings = ["Images", "Zones", "Components", "Attack", "Count", "dB", "px", "Similarity", "Distance"]
    workspace.write_table("features-reconstruct", headings, rows)


@main.command("membership")
@click.option("--data-set", "name", type=click.Choice(list(FILE_COUNTS)), default="nih-findings")
@click.option("--files", "file_count", type=int, help="The number of files to encode, for the export and the attacker.")
@click.option("--images", "export_counts", multiple=True, default=[500, 2250], help="The size of the export.")
@pass_workspace
def measure_membership(workspace: Workspace, name: str, file_count: int | None, export_counts: list[int]) -> None:
    """Find 100 known images without the projection. The attacker has at most as many public images as the export."""
    feature_set = FeatureSet(workspace, name, file_count or FILE_COUNTS[name])
    rows = []
    for export_count in export_counts:
        experiment = MembershipExperiment(feature_set, export_count, export_count)
        results, controls = (experiment.attack.measure_methods(is_control=is_control) for is_control in (False, True))
        cells = [f"{results[method].found} ({controls[method].found})" for method in results]
        rows.append([name, export_count, len(experiment.public_rows), *cells])
        print(rows[-1], flush=True)
    workspace.write_table(f"features-membership-{name}", ["Images", "Export", "Public", *results], rows)


@main.command("pairing")
@pass_workspace
def measure_pairing(workspace: Workspace) -> None:
    """Pair an export's rows with a tiles export of the same images, or with known images that a run added."""
    feature_set = FeatureSet(workspace, "nih-findings", FILE_COUNTS["nih-findings"])
    experiment = MembershipExperiment(feature_set, 2250, 2250)
    rows = [[f"Increments of {size}", f"{experiment.pair_increments(size):.0%}"] for size in (2, 10, 100)]
    rows.append(["A tiles export", f"{experiment.pair_with_tiles():.0%}"])
    workspace.write_table("features-pairing", ["The attacker also has", "Rows paired"], rows)


@main.command("attributes")
@pass_workspace
def measure_attributes(workspace: Workspace) -> None:
    """Infer attributes by logistic regression, given the projection, and link patients without it."""
    rows = []
    for name, columns in (("nih-findings", ["sex", "view"]), ("imagenette", ["label"])):
        feature_set = FeatureSet(workspace, name, FILE_COUNTS[name])
        patients = feature_set.columns["patient"]
        target_rows, public_rows = feature_set.split_targets(len(set(patients)) // 4)
        for zones in THUMBNAIL_LIMITS:
            projection = feature_set.fit_projection(public_rows, zones)
            vectors = to_vectors(
                projection.project(feature_set.get_raw_features(np.arange(len(patients)), zones)).pixels
            )
            for column in columns:
                values = feature_set.columns[column]
                model = LogisticRegression(alpha=10, max_iter=200).fit(vectors[public_rows], values[public_rows])
                accuracy = model.score(vectors[target_rows], values[target_rows])
                majority = np.unique_counts(values[target_rows]).counts.max() / len(target_rows)
                rows.append([name, zones, column, len(target_rows), f"{accuracy:.0%}", f"{majority:.0%}"])
            if name == "nih-findings":
                leak = match_patients(vectors, patients, np.arange(len(vectors)))
                rows.append(
                    [name, zones, "patient", leak.trials, f"{leak.found / leak.trials:.0%}", f"{leak.chance:.2%}"]
                )
    workspace.write_table(
        "features-attributes", ["Images", "Zones", "Attribute", "Trials", "Correct", "Baseline"], rows
    )


@main.command("components")
@pass_workspace
def measure_component_accuracy(workspace: Workspace) -> None:
    """Measure what fewer components cost: the validation AUC of a ridge regression on nih-findings."""
    feature_set = FeatureSet(workspace, "nih-findings", FILE_COUNTS["nih-findings"])
    training_rows, validation_rows = (
        np.flatnonzero(feature_set.columns["split"] == split) for split in ("train", "val")
    )
    rows = []
    for component_count in (16, 64, 256, MAX_COMPONENT_COUNT):
        projection = feature_set.fit_projection(training_rows, 1, component_count)
        training_vectors, validation_vectors = (
            to_vectors(projection.project(feature_set.get_raw_features(split_rows, 1)).pixels)
            for split_rows in (training_rows, validation_rows)
        )
        model = RidgeCV(np.geomspace(10, 1e5, 9)).fit(training_vectors, feature_set.labels[training_rows])
        auc = roc_auc_score(feature_set.labels[validation_rows], model.predict(validation_vectors))
        rows.append([component_count, f"{auc:.3f}"])
    workspace.write_table("features-components", ["Components", "AUC"], rows)


@main.command("names")
@click.option("--candidates", "candidate_count", default=30)
@click.option("--trials", "trial_count", default=120)
@pass_workspace
def measure_name_guessing(workspace: Workspace, candidate_count: int, trial_count: int) -> None:
    """Pick a burned-in name from a list, given the projection, with and without redaction."""
    feature_set = FeatureSet(workspace, "nih-findings", FILE_COUNTS["nih-findings"])
    target_rows, public_rows = feature_set.split_targets(trial_count)
    backgrounds = feature_set.images[np.random.default_rng(0).choice(public_rows, 6, replace=False)]
    rows = []
    for zones in THUMBNAIL_LIMITS:
        cipher = FeatureCipher(Secret.load(workspace.get_key()), feature_set.fit_projection(public_rows, zones))
        public_ciphertext = cipher.projection.project(feature_set.get_raw_features(public_rows, zones)).pixels
        for redact_text in (False, True):
            leak = guess_names(
                feature_set.images[target_rows],
                backgrounds,
                public_ciphertext,
                cipher,
                redact_text=redact_text,
                candidate_count=candidate_count,
            )
            rows.append([zones, redact_text, f"{leak.found} of {leak.trials}", f"{leak.chance:.1%}"])
            print(rows[-1], flush=True)
    workspace.write_table("features-names", ["Zones", "Redacted", "Correct", "Chance"], rows)


@main.command("crops")
@pass_workspace
def measure_crop_reconstruction(workspace: Workspace) -> None:
    """Reconstruct an X-ray from its own features and those of its crops, given the projection."""
    feature_set = FeatureSet(workspace, "nih-findings", FILE_COUNTS["nih-findings"])
    qualities = measure_crops(feature_set, list(THUMBNAIL_LIMITS))
    rows = [[*setting, f"{quality.psnr:.1f}", quality.thumbnail_size] for setting, quality in qualities.items()]
    workspace.write_table("features-crops", ["Zones", "Copies", "dB", "px"], rows)


if __name__ == "__main__":
    main()
