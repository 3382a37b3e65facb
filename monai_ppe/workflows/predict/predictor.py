"""Give each selected file its results: from the cache, or by reading and classifying it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.images.volumes import SliceWindows
from monai_ppe.owner.sources.base import ImageSource, ScannedFile
from monai_ppe.workflows.predict.cache import CacheKey, EntryKind, PredictCache
from monai_ppe.workflows.predict.encryption import EncryptedFrame
from monai_ppe.workflows.predict.explanation_files import ExplanationDirectory
from monai_ppe.workflows.predict.prediction import FrameOutcome, Prediction
from monai_ppe.workflows.predict.trained_model import TrainedModel
from monai_ppe.workflows.predict.worker import ExcludedFrame, FileReader, PreparedFrame

if TYPE_CHECKING:
    from monai_ppe.workflows.predict.inference import SubmittedFrame

_MAX_PIXELS_IN_MEMORY = 4096 * 224**2
_MAX_QUEUED_BATCHES = 32  # a longer queue needs less padding, and a killed run loses more work

type _ReadFrame = PreparedFrame | EncryptedFrame | ExcludedFrame


class PredictedFile(NamedTuple):
    file: ScannedFile
    outcomes: list[FrameOutcome] | PPEError
    is_reused: bool = False

    @property
    def predictions(self) -> list[Prediction]:
        outcomes = [] if isinstance(self.outcomes, PPEError) else self.outcomes
        return [outcome for outcome in outcomes if isinstance(outcome, Prediction)]


class _SubmittedFile(NamedTuple):
    file: ScannedFile
    frames: list[SubmittedFrame | ExcludedFrame]

    @property
    def is_done(self) -> bool:
        return all(isinstance(frame, ExcludedFrame) or frame.sample.is_done for frame in self.frames)


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """With `weigh_slices`, the prediction for a volume has the weight of each slice."""

    source: ImageSource
    model: TrainedModel
    cache: PredictCache
    pool: ProcessPool
    explanations: ExplanationDirectory | None
    slice_windows: SliceWindows
    weigh_slices: bool

    def predict_files(self, files: list[ScannedFile]) -> Iterator[PredictedFile]:
        """Yield each file once, in any order. A failure is not cached, because its cause may be temporary."""
        unclassified = []
        for file in files:
            if file.problem:
                yield PredictedFile(file, PPEError(file.problem.reason))
            elif cached := self._load_cached(file):
                yield cached
            else:
                unclassified.append(file)
        yield from self._classify_files(unclassified)

    def _get_cache_key(self, file: ScannedFile) -> CacheKey:
        state = (self.model.digest, self.slice_windows, file.file_signature, file.frame_indices)
        return CacheKey(EntryKind.PREDICTIONS, state, file.source_uri)

    def _load_cached(self, file: ScannedFile) -> PredictedFile | None:
        """Return None unless the cache has all that this run asks for."""
        outcomes = self.cache.load_entry(self._get_cache_key(file))
        if outcomes is None:
            return None
        cached = PredictedFile(file, outcomes, is_reused=True)
        for prediction in cached.predictions:
            if self.weigh_slices and file.is_volume and prediction.slice_weights is None:
                return None
            if self.explanations and not self.explanations.has_file(file, prediction):
                return None
        return cached

    def _classify_files(self, files: list[ScannedFile]) -> Iterator[PredictedFile]:
        """The network runs on the earlier files while this thread receives the next one."""
        running: deque[_SubmittedFile] = deque()
        queued_frame_count = 0
        for file, frames in self._read_files(files):
            if isinstance(frames, PPEError):
                yield PredictedFile(file, frames)
                continue
            running.append(_SubmittedFile(file, list(map(self._submit_frame, frames))))
            queued_frame_count += len(frames)
            while running and (running[0].is_done or queued_frame_count > self._get_max_queued_frames()):
                queued_frame_count -= len(running[0].frames)
                yield self._finish_file(running.popleft())
        yield from map(self._finish_file, running)

    def _submit_frame(self, frame: _ReadFrame) -> SubmittedFrame | ExcludedFrame:
        if isinstance(frame, ExcludedFrame):
            return frame
        if isinstance(frame, PreparedFrame):
            frame = self.model.load_encryptor().encrypt_frame(frame)
        return self.model.load_engine().submit_frame(frame)

    def _get_max_queued_frames(self) -> int:
        """A volume or an explanation uses every core, so nothing runs beside it."""
        if self.model.is_volume or self.explanations:
            return 0
        return _MAX_QUEUED_BATCHES * self.model.load_engine().batch_size

    def _read_files(self, files: list[ScannedFile]) -> Iterator[tuple[ScannedFile, Sequence[_ReadFrame] | PPEError]]:
        """The workers also encrypt, unless that needs an encoder: this process has torch and any GPU already."""
        reader = FileReader(
            source=self.source,
            spec=self.model.input_spec,
            slice_windows=self.slice_windows,
            redact_text=self.model.is_text_redacted,
            thread_count=self.pool.count_threads(1, len(files)),
        )
        for chunk in _split_into_chunks(files, self.model.input_spec.size):
            job: Callable[[ScannedFile], Sequence[_ReadFrame]] = reader
            if not self.model.input_spec.is_features:
                job = partial(self.model.load_encryptor().encrypt_file, reader)
            yield from self.pool.map(job, chunk, len(chunk), "classifying", has_large_items=self.model.is_volume)

    def _finish_file(self, submitted: _SubmittedFile) -> PredictedFile:
        """Wait for the predictions, write their explanations, and then cache them."""
        outcomes: list[FrameOutcome] = []
        for frame in submitted.frames:
            if isinstance(frame, ExcludedFrame):
                outcomes.append(frame)
                continue
            engine = self.model.load_engine()
            prediction = engine.wait_for_prediction(frame, weigh_slices=self.weigh_slices)
            if self.explanations:
                plaintext = frame.encrypted.prepared.plaintext
                image = engine.draw_explanation(plaintext, prediction, self.model.load_encryptor())
                digest = self.explanations.write_file(submitted.file, prediction, image)
                prediction = prediction._replace(explanation_digest=digest)
            outcomes.append(prediction)
        self.cache.save_entry(self._get_cache_key(submitted.file), outcomes)
        return PredictedFile(submitted.file, outcomes)


def _split_into_chunks(files: list[ScannedFile], size: int) -> Iterator[list[ScannedFile]]:
    """Workers run ahead of the network, so a chunk limits the frames in memory."""
    chunk: list[ScannedFile] = []
    frame_count = 0
    for file in files:
        chunk.append(file)
        frame_count += file.count_frames()
        if frame_count * size**2 >= _MAX_PIXELS_IN_MEMORY:
            yield chunk
            chunk = []
            frame_count = 0
    if chunk:
        yield chunk
