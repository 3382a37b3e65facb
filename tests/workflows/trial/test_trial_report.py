import csv
from xml.etree import ElementTree

import pytest
from helpers import read_json
from trial_helpers import make_estimate, make_row

from monai_ppe.workflows.trial.recommendation import recommend_setting
from monai_ppe.workflows.trial.report import write_trial_report
from monai_ppe.workflows.trial.result import RowKind, TrialResult

PLUGIN_NAME = r"=<b>$\x$"


@pytest.mark.parametrize(("features_auc", "expected_scheme"), [(0.79, "features"), (0.6, "tiles")])
def test_report_files_agree_and_keep_names_as_text(tmp_path, features_auc, expected_scheme):
    rows = [
        make_row("tiles", 7, 0.78, 17),
        make_row("features", 1, features_auc, 7),
        make_row(None, None, 0.7, 11, RowKind.THUMBNAIL),
        make_row(PLUGIN_NAME, None, 0.8, 224, RowKind.PUBLIC_ONLY),
    ]
    references = {"plaintext": make_estimate(0.83), "histogram": make_estimate(0.6)}
    result = TrialResult(
        recommendation=recommend_setting(rows, **references),
        rows=rows,
        skipped_rows=[],
        **references,
        plaintext_method="a network",
        size=224,
        classes=["a", "b"],
        training_count=200,
        validation_count=20,
        file_summary=[],
        failed_count=0,
    )
    write_trial_report(tmp_path, result, ["SOURCE", "OUT"], encoder=None)

    page = (tmp_path / "trial.html").read_text()
    assert ("nothing is sent" in page) == (expected_scheme == "features")
    assert "<b>" not in page
    assert read_json(tmp_path / "trial.json")["scheme"] == expected_scheme
    with open(tmp_path / "trial.csv", newline="") as file:
        records = list(csv.DictReader(file))
    assert [record["scheme"] for record in records if record["recommended"] == "True"] == [expected_scheme]
    assert [record["equivalent_resolution"] for record in records] == ["17", "7", "11", "224", "", "224"]
    assert records[3]["input"] == f"'{PLUGIN_NAME}"
    plot = ElementTree.parse(tmp_path / "trial.svg")
    assert f"{PLUGIN_NAME} (public only)" in [text.text for text in plot.iterfind(".//{*}text")]
    assert plot.find(".//{*}image") is None
