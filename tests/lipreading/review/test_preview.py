"""Tests of the filters of `preview`."""

import pyarrow as pa
import pytest

from lipreading.config import TaskType
from lipreading.review.preview import PreviewConfig, filter_clips


@pytest.mark.parametrize(
    ("task_type", "expected"), [(TaskType.TRANSCRIPTION, ["set red", "red"]), (TaskType.CLASSIFICATION, ["red"])]
)
def test_filter_clips_matches_word_within_sentence_but_not_within_class_label(task_type, expected):
    clips = pa.table({"label": ["set red", "reddish", "red"]})
    assert [row["label"] for row in filter_clips(clips, PreviewConfig(word="Red"), task_type)] == expected
