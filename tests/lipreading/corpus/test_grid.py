"""Tests of pairing GRID videos with their alignment files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.corpus.layouts.grid import GRID
from lipreading.corpus.scan import CorpusFile
from lipreading.errors import InvalidInputError
from tests.lipreading.corpus.helpers import create_and_list_clips


@pytest.mark.parametrize(
    ("video_pattern", "alignment_pattern"),
    [
        ("{}/x.mpg", "{}/x.align"),
        ("{}/x.mpg", "alignments/{}/x.align"),
        ("{}_processed/x.mpg", "{}_processed/align/x.align"),
        ("video/{}/mpg_6000/x.mpg", "align/{}/x.align"),
        ("videos/{}/x.mpg", "words/{}/x.align"),
    ],
)
def test_grid_pairs_videos_with_alignments_of_same_speaker(video_pattern, alignment_pattern, tmp_path):
    def get_content(path):
        return f"0 23750 sil\r\n23750 {29500 if 's1' in path else 30000} bin\r\n30000 31000 sp\r\n"

    paths = [pattern.format(speaker) for speaker in ("s1", "s2") for pattern in (video_pattern, alignment_pattern)]
    layout_name, clips = create_and_list_clips(tmp_path, paths, get_content)
    assert layout_name == "GRID"
    assert [(clip.speaker, clip.label, clip.start, clip.end) for clip in clips] == [
        ("s1", "bin", 0.95, 1.18),
        ("s2", "bin", 0.95, 1.2),
    ]


def pair_directories(video_stems, alignment_stems):
    """Return each video's alignment directory, and the mismatched directories. Both arguments map speakers to stems."""
    paths = [f"{speaker}/{stem}.mpg" for speaker, stems in video_stems.items() for stem in stems]
    paths += [f"alignments/{speaker}/{stem}.align" for speaker, stems in alignment_stems.items() for stem in stems]
    pairing = GRID.pair_sidecars([CorpusFile(path, "") for path in paths])
    directories = {video.path: alignment and alignment.path.split("/")[1] for video, alignment in pairing.pairs}
    return directories, pairing.mismatched_directories


@given(st.permutations(range(8)), st.sets(st.integers(0, 7), min_size=1), st.sets(st.integers(0, 7), min_size=1))
def test_grid_matches_permuted_alignment_directories(permutation, video_speakers, alignment_speakers):
    stems = {speaker: ["shared", *(f"{speaker}x{index}" for index in range(20 + speaker))] for speaker in range(8)}
    directories, mismatched_directories = pair_directories(
        {f"s{speaker}": stems[speaker] for speaker in video_speakers},
        {f"s{permutation[speaker]}": stems[speaker][:-1] for speaker in alignment_speakers},
    )
    expected = {f"s{speaker}": f"s{permutation[speaker]}" for speaker in video_speakers & alignment_speakers}
    assert directories == {
        f"s{speaker}/{stem}.mpg": expected.get(f"s{speaker}") if stem != stems[speaker][-1] else None
        for speaker in video_speakers
        for stem in stems[speaker]
    }
    assert mismatched_directories == {
        speaker: directory for speaker, directory in expected.items() if speaker != directory
    }


def test_grid_prefers_same_name_when_speakers_share_sentences():
    directories, mismatched_directories = pair_directories({"s1": "abc", "s2": "ab"}, {"s1": "ab", "s2": "abc"})
    assert not mismatched_directories
    assert directories["s1/c.mpg"] is None


def test_grid_raises_when_two_alignment_directories_match_equally():
    with pytest.raises(InvalidInputError, match="Name each alignment directory"):
        pair_directories({"s1": "ab"}, {"s2": "ab", "s3": "ab"})
