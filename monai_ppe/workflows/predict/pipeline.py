"""Run a trained model on the owner's own machine, on images that never leave it."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.images.volumes import SliceWindows
from monai_ppe.owner.labels.label_table import read_label_table
from monai_ppe.owner.labels.options import LabelOptions
from monai_ppe.owner.results.aggregation import AggregationLevel, ImageResult
from monai_ppe.owner.results.aggregation_rule import parse_aggregation_rule
from monai_ppe.owner.results.command_result import PredictResult
from monai_ppe.owner.results.patient_assignment import assign_patients
from monai_ppe.owner.results.result_writer import ResultWriter
from monai_ppe.owner.sources.base import ScannedFile
from monai_ppe.owner.sources.factory import open_source
from monai_ppe.owner.sources.header_scan import check_slices
from monai_ppe.owner.sources.tag_filter import TagFilter
from monai_ppe.workflows.predict.cache import open_cache
from monai_ppe.workflows.predict.explanation_files import ExplanationDirectory, check_explain_directory
from monai_ppe.workflows.predict.prediction import create_results
from monai_ppe.workflows.predict.predictor import Predictor
from monai_ppe.workflows.predict.selection import SampleRequest, list_files, select_samples
from monai_ppe.workflows.predict.trained_model import TrainedModel


@dataclass(frozen=True, kw_only=True)
class PredictOptions(LabelOptions):
    """The options of `monai-ppe predict`. The label options only identify patients."""

    source: Path | str
    model: Path
    key_file: Path
    output_path: Path
    encoder: str | Path | None = None
    where: tuple[str, ...] = ()
    slices: str | None = None
    windows: tuple[str, ...] = ()
    by: str = AggregationLevel.IMAGE
    aggregate: str | None = None
    dicom: Path | str | None = None
    explain: Path | None = None
    allow_empty: bool = False
    force: bool = False


@dataclass
class _Classification:
    """The results of a run, in file order, before they are aggregated."""

    results: list[ImageResult] = field(default_factory=list)
    explanation_paths: list[Path] = field(default_factory=list)
    reused_count: int = 0


def predict_images(options: PredictOptions) -> PredictResult:
    """Classify the images of `options.source`, and write the result table, DICOM reports and saliency maps.

    The predictions of earlier runs with the same `options.output_path` are reused where they are still valid.
    """
    rule = parse_aggregation_rule(options.aggregate)
    writer = ResultWriter(options.output_path, AggregationLevel(options.by), options.dicom, rule)
    inputs = [path for path in (options.model, options.key_file, options.label_path) if path]
    writer.check_outputs(force=options.force, inputs=inputs)
    check_slices(options.slices)
    tag_filter = TagFilter.parse(options.where)
    label_table = None if options.labels is None else read_label_table(options)
    source = open_source(options.source)
    if options.explain is not None:
        check_explain_directory(options.explain, source)
    secret = Secret.load(options.key_file)

    with (
        open_cache(options.output_path, secret) as cache,
        closing(TrainedModel(options.model, secret, options.encoder, options.windows, cache)) as model,
        ProcessPool() as pool,
    ):
        _check_model_options(model, options)
        files = list_files(source, cache, allow_empty=options.allow_empty)
        request = SampleRequest(tag_filter, options.slices, model.is_volume)
        selected, skipped = select_samples(source, files, request, cache, pool)
        if not selected:
            if not options.allow_empty:
                raise _create_empty_source_error(skipped)
            return _write_outputs(_Classification(), len(skipped), model, writer, secret, options)

        images = selected + [file for file in skipped if file.frame_count]  # a table row may refer to any of them
        empty_results = assign_patients(images, options, label_table, source.name, secret)
        predictor = Predictor(
            source=source,
            model=model,
            cache=cache,
            pool=pool,
            explanations=None if options.explain is None else ExplanationDirectory(options.explain, model.info),
            slice_windows=SliceWindows.from_spec(model.input_spec, selects_slices=options.slices is not None),
            weigh_slices=options.explain is not None or options.dicom is not None,
        )
        classification = _classify_samples(predictor, selected, empty_results)
        cache.prune_entries(file.source_uri for file in files)
        return _write_outputs(classification, len(skipped), model, writer, secret, options)


def _check_model_options(model: TrainedModel, options: PredictOptions) -> None:
    if model.is_volume and options.slices is not None:
        raise PPEError(f"{options.model} classifies whole volumes; omit --slice {options.slices}.")
    if options.dicom is not None:
        model.info.check_has_names()


def _create_empty_source_error(skipped: list[ScannedFile]) -> PPEError:
    example = max(skipped, key=lambda file: bool(file.frame_count), default=None)  # an image has the most useful reason
    cause = "there are no images"
    if example and example.problem:
        cause = f"{example.relative_path} is skipped: {example.problem.reason}"
    return PPEError(f"No image in the source can be classified; {cause}. If that is expected, add --allow-empty.")


def _classify_samples(
    predictor: Predictor, samples: list[ScannedFile], empty_results: dict[str, ImageResult]
) -> _Classification:
    """`empty_results` has each source URI's patient. Raises `PPEError` if no sample gets a prediction."""
    classification = _Classification()
    for predicted in sorted(predictor.predict_files(samples), key=lambda predicted: predicted.file.source_uri):
        file = predicted.file
        empty_result = empty_results[file.source_uri]
        classification.results += create_results(file, predicted.outcomes, empty_result, predictor.model.modalities)
        if predicted.is_reused:
            classification.reused_count += len(predicted.predictions)
        if explanations := predictor.explanations:
            classification.explanation_paths += [explanations.get_path(file, item) for item in predicted.predictions]
    if all(result.probability is None for result in classification.results):
        first = classification.results[0]
        raise PPEError(f"No image in the source can be classified; {first.file} failed: {first.warning}")
    return classification


def _write_outputs(
    classification: _Classification,
    skipped_count: int,
    model: TrainedModel,
    writer: ResultWriter,
    secret: Secret,
    options: PredictOptions,
) -> PredictResult:
    results = classification.results
    unclassified = [result for result in results if result.probability is None]
    excluded_count = sum(result.is_excluded for result in unclassified)
    failed_count = len(unclassified) - excluded_count
    reused_count = classification.reused_count
    classified_count = len(results) - len(unclassified) - reused_count

    messages = writer.messages
    reused_text = f", and reused {reused_count} earlier predictions" if reused_count else ""
    messages.lines.append(
        f"Classified {classified_count} {'volumes' if model.is_volume else 'images'} with model "
        f"{model.info.fingerprint}{reused_text}; {len(unclassified)} failed, and {skipped_count} files were skipped."
    )
    messages.lines.extend(model.list_notes())
    messages.warnings.extend([*model.list_warnings(), *_summarize_warnings(results)])
    messages.problems.extend(f"failed: {result.file}: {result.warning}" for result in unclassified)
    table = writer.write_table(writer.group_results(results, model.info), model.info, exported=False)
    if classification.explanation_paths:
        explanations = "Key slices" if model.is_volume else "Saliency maps"
        messages.lines.append(f"{explanations} are in {options.explain}. They show plaintext images.")
    reports = writer.write_reports(results, model.info, secret)
    return PredictResult(
        output_path=options.output_path,
        row_count=len(table.rows),
        columns=table.columns,
        rows=table.rows,
        model=model.info.fingerprint,
        classes=model.info.classes,
        reports=reports,
        lines=messages.lines,
        warnings=messages.warnings,
        problems=messages.problems,
        classified_count=classified_count,
        reused_count=reused_count,
        failed_count=failed_count,
        excluded_count=excluded_count,
        skipped_count=skipped_count,
        explanation_paths=list(dict.fromkeys(classification.explanation_paths)),
    )


def _summarize_warnings(results: list[ImageResult]) -> list[str]:
    warned = [result for result in results if result.warning and result.probability is not None]
    if not warned:
        return []
    return [
        f"Do not trust the results of {len(warned)} images, which the table marks. "
        f"The first is {warned[0].file}: {warned[0].warning}"
    ]
