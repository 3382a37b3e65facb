import hashlib
import shutil
from datetime import UTC, datetime
from unittest.mock import MagicMock

import torch
from helpers import STORED, read_json

from monai_ppe import Exports, load_model
from monai_ppe.server.training.handlers.metrics_writer import MetricsWriter


def compute_short_digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def test_server_page_names_the_model_the_data_and_the_date_without_identifiers(tmp_path):
    export_directory = shutil.copytree(STORED / "v3/export", tmp_path / "SMITH")
    checkpoint = shutil.copy(STORED / "v3/zonenet2.pt", tmp_path / "JONES.pt")
    network = load_model(checkpoint)
    dataset = Exports(str(export_directory)).dataset("all", network.spec)
    writer = MetricsWriter(network, dataset, tmp_path / "run", "all", checkpoint=checkpoint)
    start_date = datetime.now(UTC).date()
    writer.process_logits(MagicMock(), torch.zeros_like(dataset.labels))

    page = (tmp_path / "run/metrics.html").read_text()
    assert f"<th>Model</th><td>m{compute_short_digest(checkpoint)}: zonenet2" in page
    assert "Split: all. Scheme: tiles" in page
    assert compute_short_digest(export_directory / "datalist.json") in page
    assert any(f"<th>Date</th><td>{date} " in page for date in (start_date, datetime.now(UTC).date()))
    key_fingerprint = read_json(export_directory / "manifest.json")["key_fingerprint"]
    assert not any(text in page for text in ("SMITH", "JONES", str(tmp_path), key_fingerprint, *dataset.ids))
