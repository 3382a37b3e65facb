"""Run the network on encrypted frames. Importing this module imports torch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.export.validation import MAX_IMAGE_SIZE
from monai_ppe.server.models.checkpoint import load_model
from monai_ppe.workflows.predict.batching import Batcher, QueuedSample
from monai_ppe.workflows.predict.encryption import EncryptedFrame, FrameEncryptor
from monai_ppe.workflows.predict.explain import explain_image
from monai_ppe.workflows.predict.key_slices import draw_key_slices
from monai_ppe.workflows.predict.prediction import Prediction

_MAX_BATCH_SIZE = 32
_MAX_BATCH_PIXELS = 8 * 224**2  # a CPU is faster on batches that fit its cache


class SubmittedFrame(NamedTuple):
    encrypted: EncryptedFrame
    sample: QueuedSample


class InferenceEngine:
    """A checkpoint's network.

    Batches of images run in parallel, on one thread each, so that no thread spins while the workers decode.
    """

    def __init__(self, model_file: Path) -> None:
        self._model_file = model_file
        self.network = load_model(model_file)
        spec = self.network.spec
        if spec.cipher.size > MAX_IMAGE_SIZE:
            raise PPEError(
                f"{model_file} expects images of {spec.cipher.size} px, and the limit is {MAX_IMAGE_SIZE}; train on a "
                "smaller export."
            )
        self._torch_thread_count = torch.get_num_threads()
        threads_per_batch = self._torch_thread_count if spec.cipher.is_volume else 1
        self._executor = ThreadPoolExecutor(
            self._torch_thread_count // threads_per_batch,
            initializer=torch.set_num_threads,
            initargs=(threads_per_batch,),
        )
        max_batch_size = 1 if spec.cipher.is_volume else min(_MAX_BATCH_SIZE, self.network.max_batch_size)
        self.batch_size = max(1, min(max_batch_size, _MAX_BATCH_PIXELS // spec.cipher.size**2))
        self._batcher = Batcher(self._compute_probabilities, self.batch_size, self._executor)

    def close(self) -> None:
        """Stop the threads, and restore the thread count that torch gives to new ones."""
        self._executor.shutdown(cancel_futures=True)
        torch.set_num_threads(self._torch_thread_count)

    def submit_frame(self, frame: EncryptedFrame) -> SubmittedFrame:
        return SubmittedFrame(frame, self._batcher.enqueue_sample(frame.ciphertext, frame.image_id))

    def wait_for_prediction(self, submitted: SubmittedFrame, *, weigh_slices: bool) -> Prediction:
        """`weigh_slices` applies to a volume."""
        frame, ciphertext, image_id, is_outlier = submitted.encrypted
        probability = self._batcher.wait_for_result(submitted.sample)
        prediction = Prediction(frame.frame_index, image_id, probability, is_outlier, frame.slice_sources)
        if not (weigh_slices and self.network.is_volume):
            return prediction
        slice_weights = self.network.compute_slice_weights(ciphertext)[:, prediction.class_index]
        return prediction._replace(slice_weights=slice_weights)

    def draw_explanation(self, plaintext: np.ndarray, prediction: Prediction, encryptor: FrameEncryptor) -> np.ndarray:
        """Return the saliency map of the most probable class, drawn over `plaintext`; or a volume's key slices."""
        if prediction.slice_weights is not None:
            return draw_key_slices(plaintext, prediction.slice_weights)
        return explain_image(self.network, encryptor.cipher, plaintext, prediction.class_index)

    def _compute_probabilities(self, ciphertexts: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            logits = self.network(torch.from_numpy(ciphertexts))
        if not logits.isfinite().all():
            raise PPEError(f"{self._model_file} produces logits that are not finite; train the model again.")
        return self.network.compute_probabilities(logits)
