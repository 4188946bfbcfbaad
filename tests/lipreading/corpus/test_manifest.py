"""Tests of manifest dialects and validation."""

import csv
import io
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.manifest import read_manifest
from lipreading.errors import LipreadingError
from lipreading.storage.location import Location

CANONICAL = "path,label,split,start,end\nv/a.mp4,yes,val,1.5,62.1\nv/b.mp4,été,train,,\n"
EXPECTED_CLIPS = [Clip("v/a.mp4", "v/a.mp4", "yes", "val", 1.5, 62.1), Clip("v/b.mp4", "v/b.mp4", "été", "train")]
VARIANTS = {
    "canonical": CANONICAL,
    "BOM and CRLF": "\ufeff" + CANONICAL.replace("\n", "\r\n"),
    "CR": CANONICAL.replace("\n", "\r"),
    "semicolons": "path;label;split;start;end\nv/a.mp4;yes;val;1,5;62,1\nv/b.mp4;été;train;;\n",
    "quoted decimal commas": CANONICAL.replace("1.5,62.1", '"1,5","62,1"'),
    "tabs": CANONICAL.replace(",", "\t"),
    "spaces": CANONICAL.replace(",", " , "),
    "header": "Notes,END (s),Start Time,Split, LABEL ,Path\nok,62.1,1.5,val,yes,v/a.mp4\n,,,train,été,v/b.mp4\n",
    "blank rows": CANONICAL.replace("\n", "\n\n,,,,\n"),
    "title": "Clips, recorded in May\n\n" + CANONICAL,
    "backslashes": CANONICAL.replace("v/", ".\\v\\"),
    "Validation": CANONICAL.replace(",val,", ",Validation,"),
    "dev": CANONICAL.replace(",val,", ",dev,"),
    "minutes": CANONICAL.replace("1.5,62.1", "0:01.5,1:02.1"),
    "case and decomposed accents": CANONICAL.replace("été", "E\u0301TE\u0301"),
    "multi-line comment": CANONICAL.replace("end", "end,notes").replace("62.1", '62.1,"dark,\nand far"'),
    "duplicated content": CANONICAL + CANONICAL,
}
INVALID_MANIFESTS = {
    "line 4: this clip has the label 'no', but 'yes' on line 2": CANONICAL + "v/a.mp4,no,val,1.50,62.1\n",
    "line 4: this clip has the split 'test'": CANONICAL + "v/b.mp4,été,test,,\n",
    "line 4: .* another path to the video on line 2": CANONICAL + "v/../v/a.mp4,no,val,3,4\n",
    "line 2: the split 'holdout'": CANONICAL.replace(",val,", ",holdout,"),
    "line 2: .* specify both or neither": CANONICAL.replace("62.1", ""),
    "line 2: the end 1 is before": CANONICAL.replace("62.1", "1"),
    "line 2: 'nan' is not a timestamp": CANONICAL.replace("62.1", "nan"),
    "line 2: '1:75' is not a timestamp": CANONICAL.replace("62.1", "1:75"),
    "line 2: the row has more cells": CANONICAL.replace(".5,62.", ",5,62,"),
    "line 2: .* decimal or thousands": CANONICAL.replace("1.5,62.1", '"1,500","1,700"'),
    "line 2: .* one decimal separator": CANONICAL.replace("62.1", '"62,1"'),
    "line 3: the label is empty": CANONICAL.replace("été", ""),
    "line 2: a cell contains a line break": CANONICAL.replace("yes", '"yes'),
    "line 2: .* and the rows after it": CANONICAL.replace("end", "end,notes").replace("62.1", '62.1,"too dark'),
    "line 1: unsupported time column 'word_start'": CANONICAL.replace("start,end", "word_start,word_end"),
    "line 1: unsupported time column 'from'": CANONICAL.replace("start,end", "From,To"),
    "line 1: no header": CANONICAL.replace("label", "word"),
    "line 1: two columns": CANONICAL.replace("split", "Label"),
    "line 1: unsupported time column 'start_ms'": CANONICAL.replace("start,end", "start_ms,end_ms"),
}


@pytest.fixture(scope="module")
def manifest_reader(tmp_path_factory):
    path = tmp_path_factory.mktemp("manifest") / "clips.csv"

    def read_text(text, encoding="utf-8", **label_options):
        path.write_bytes(text.encode(encoding))
        return read_manifest(Location.parse(path), LabelConfig(**label_options))

    return read_text


@pytest.mark.parametrize("name", VARIANTS)
def test_read_manifest_returns_same_clips_for_every_variant(name, manifest_reader):
    assert manifest_reader(VARIANTS[name]) == EXPECTED_CLIPS


@pytest.mark.parametrize("message", INVALID_MANIFESTS)
def test_read_manifest_reports_line_and_cause_of_invalid_row(message, manifest_reader):
    with pytest.raises(LipreadingError, match=message):
        manifest_reader(INVALID_MANIFESTS[message])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_manifest_returns_same_clips_for_every_encoding(encoding, manifest_reader):
    assert manifest_reader(CANONICAL, encoding) == manifest_reader(CANONICAL)


@pytest.mark.parametrize("times", ["999.5;1,201.42", "999,5;1.201,42", "999,5;1\xa0201,42"])
def test_read_manifest_accepts_thousands_separator_with_decimal_separator(times, manifest_reader):
    [clip] = manifest_reader(f"path;label;start;end\na.mp4;w;{times}\n")
    assert (clip.start, clip.end) == (999.5, 1201.42)


def test_read_manifest_does_not_coerce_labels(manifest_reader):
    labels = ["NA", "null", "007", "1e3", "True", "İz"]
    text = "path,label\n" + "".join(f"{index}.mp4,{label}\n" for index, label in enumerate(labels))
    assert [clip.label for clip in manifest_reader(text, keep_case=True)] == labels
    assert [clip.label for clip in manifest_reader(text)][:5] == ["na", "null", "007", "1e3", "true"]


@given(st.lists(st.text("abé,;\"'= 7", min_size=1).filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_read_manifest_round_trips_labels_from_csv_writer(manifest_reader, labels, delimiter):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(("path", "label"))
    writer.writerows((f"{index}.mp4", label) for index, label in enumerate(labels))
    assert [clip.label for clip in manifest_reader(text.getvalue())] == [" ".join(label.split()) for label in labels]


def test_split_by_speaker_requires_speakers_and_no_splits(manifest_reader):
    with pytest.raises(LipreadingError, match="has no speaker"):
        manifest_reader("path,label\na.mp4,w\n", split_by="speaker")
    with pytest.raises(LipreadingError, match="already has a split"):
        manifest_reader("path,label,speaker,split\na.mp4,w,anna,val\n", split_by="speaker")


@given(st.text("a./", min_size=1, max_size=8))
def test_read_manifest_normalizes_paths_like_pathlib(manifest_reader, path):
    assert manifest_reader(f"path,label\n{path},w\n")[0].path == str(PurePosixPath(path))
