"""A data frame as the label table."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read_directory, write_class_directories

from monai_ppe import PPEError
from monai_ppe.owner.export import ExportOptions, run_export
from monai_ppe.owner.labels.label_table import read_label_table
from monai_ppe.owner.labels.options import LabelOptions


def read_rows(labels, **options):
    table = read_label_table(LabelOptions(labels=labels, **options))
    return [(row.keys, row.assignment._replace(problem=None)) for row in table.rows]


def make_file_frame(label, **columns):
    return pd.DataFrame({"file": ["a", "b", "c"], "label": label, **columns})


@pytest.mark.parametrize(
    ("frame", "text"),
    [
        (make_file_frame(["x", np.nan, None]), "file,label\na,x\nb,\nc,"),
        (make_file_frame(pd.array(["x", pd.NA, "None"], "string")), "file,label\na,x\nb,\nc,None"),
        (make_file_frame([0, 1, np.nan]), "file,label\na,0\nb,1\nc,"),
        (make_file_frame(np.float32([0.1, 2, 3])), "file,label\na,0.1\nb,2\nc,3"),
        (make_file_frame(pd.array([True, False, None], "boolean")), "file,label\na,True\nb,False\nc,"),
        (make_file_frame(pd.Categorical([1, None, 2])), "file,label\na,1\nb,\nc,2"),
        (make_file_frame("x", mrn=[7, None, 123456789012]), "file,label,mrn\na,x,7\nb,x,\nc,x,123456789012"),
        (pd.DataFrame({"acc": pd.array([2**62 + 1, None], "Int64"), "label": "x"}), f"acc,label\n{2**62 + 1},x\n,x"),
        (pd.DataFrame({"path": [Path("p/a.png")], "label": "x"}), "path,label\np/a.png,x"),
        (make_file_frame("x").set_index("file"), "file,label\na,x\nb,x\nc,x"),
        (make_file_frame("x").set_index("file", drop=False), "file,label\na,x\nb,x\nc,x"),
        (make_file_frame("x", mrn=1).set_index(["mrn", "file"], append=True), "mrn,file,label\n1,a,x\n1,b,x\n1,c,x"),
        (make_file_frame("x").iloc[[2, 0]], "file,label\nc,x\na,x"),
        (
            pd.DataFrame({"mrn": [1, 2], "date": pd.to_datetime(["2026-01-02 23:30-05:00", None]), "label": "x"}),
            "mrn,date,label\n1,2026-01-02,x\n2,,x",
        ),
    ],
)
def test_data_frame_equals_csv_file(tmp_path, frame, text):
    (tmp_path / "labels.csv").write_text(text)
    original = frame.copy()
    assert read_rows(frame) == read_rows(tmp_path / "labels.csv") != []
    assert frame.equals(original)


def test_collections_are_findings():
    frame = pd.DataFrame({"file": list("abcde"), "label": [["x", "y"], {"y", "x"}, np.array(["x"]), [], None]})
    labels = [assignment.labels for _, assignment in read_rows(frame, multi_label=True)]
    assert labels == [("x", "y"), ("x", "y"), ("x",), (), None]
    with pytest.raises(PPEError, match="add --multi-label"):
        read_rows(frame)


def test_boolean_and_float_columns_are_indicators():
    frame = pd.DataFrame({"file": list("abc"), "x": [True, False, True], "y": [1.0, 0.0, np.nan]})
    assert [assignment.labels for _, assignment in read_rows(frame, label_columns=("x", "y"))] == [("x", "y"), (), None]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (make_file_frame("secret", split=["train", "test", "later"]), r"Row 2 of `labels` \(a data frame\) has"),
        (make_file_frame("secret", mrn=[1, 2.0**60, 3]), "Row 1 of `labels`.* rounded"),
        (make_file_frame("secret", mrn=np.float32([123456789, 2, 3])), "Row 0 of `labels`.* rounded"),
        (pd.DataFrame({"name": ["secret"]}), r"^`labels` \(a data frame\) has no header row"),
        (pd.DataFrame(), "has no header row"),
        (pd.Series(["secret"]), "not a Series"),
    ],
)
def test_error_names_data_frame_without_its_content(frame, message):
    with pytest.raises(PPEError, match=message) as error:
        read_rows(frame)
    assert "secret" not in str(error.value)


@pytest.mark.usefixtures("inline_workers")
def test_export_from_data_frame_equals_export_from_file(tmp_path, key):
    source = write_class_directories(tmp_path / "source", {"ill": 2, "well": 2})
    frame = pd.DataFrame([(path, path.parent.name) for path in sorted(source.glob("*/*"))], columns=["path", "label"])
    frame.to_csv(tmp_path / "labels.csv", index=False)
    options = ExportOptions(source=source, output_directory=tmp_path / "a", key_file=key, size=32, public_data=True)
    assert run_export(replace(options, labels=frame)).classes == ["ill", "well"]
    run_export(replace(options, labels=tmp_path / "labels.csv", output_directory=tmp_path / "b"))
    assert read_directory(tmp_path / "a") == read_directory(tmp_path / "b")
