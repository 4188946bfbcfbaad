"""Tests of parsing subtitles and transcripts."""

import pytest

from lipreading.errors import Rejected
from lipreading.text.formats.registry import parse_reference_text
from lipreading.text.normalization import normalize_text
from tests.support.talks import format_srt

EXPECTED_CUES = [(1.0, 3.5, "we don't sell twenty five"), (64.0, 66.0, "café tables")]
SRT = """1
00:00:01,000 --> 00:00:03,500
<font color="#fff">JOHN SMITH:</font> We <i>don\u2019t</i>
sell 25...

2
00:00:04,000 --> 00:00:05,000
[music] (door
slams)

3
00:01:04,000 --> 00:01:06,000
{\\an8}- Mary: "Café tables!"
"""
VTT = """WEBVTT - a talk
Kind: captions

STYLE
::cue { color: red }

NOTE checked twice

intro
00:01.000 --> 00:03.500 align:start position:0%
<v Dr. Smith>We<00:00:01.500><c.loud> don&#39;t</c><00:00:02.000><c> sell</c>&nbsp;25

NOTE nobody says this

00:04.000 --> 00:05.000
♪ la la la ♪

the end
00:01:04.000 --> 00:01:06.000
&gt;&gt; Café tables.
"""
ASS = """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:01:04.00,0:01:06.00,Default,Mary,0,0,0,,Café tables
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,not said
Dialogue: 0,0:00:01.00,0:00:03.50,Default,John,0,0,0,,{\\i1}We{\\i0} don't,\\Nsell 25
Dialogue: 1,0:00:01.00,0:00:03.50,Outline,John,0,0,0,,{\\bord3}We don't,\\Nsell 25
"""
ROLLING = """WEBVTT
Kind: captions
Language: en

00:00:01.000 --> 00:00:03.500 align:start position:0%
\x20
no<00:00:01.500><c> means</c><00:00:02.000><c> no</c>

00:00:03.500 --> 00:00:03.510 align:start position:0%
no means no
\x20

00:00:03.510 --> 00:00:05.000 align:start position:0%
no means no
no<00:00:04.000><c> matter</c>

00:00:05.000 --> 00:00:05.010 align:start position:0%
no matter
\x20

00:00:05.010 --> 00:00:07.000 align:start position:0%
no matter
what
"""


def parse_cues(name, content):
    return [
        (cue.start, cue.end, " ".join(normalize_text(cue.text))) for cue in parse_reference_text(name, content).cues
    ]


@pytest.mark.parametrize(
    ("name", "text"), [("a.srt", SRT), ("a.vtt", VTT), ("a.ASS", ASS), ("a.srt", VTT), ("a.vtt", SRT)]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
def test_subtitles_parse_with_any_encoding_and_line_ending(name, text, encoding, newline):
    assert parse_cues(name, text.replace("\n", newline).encode(encoding)) == EXPECTED_CUES


def test_subtitles_parse_in_windows_1252():
    assert parse_cues("a.srt", SRT.encode("cp1252")) == EXPECTED_CUES


@pytest.mark.parametrize(
    ("original", "replacement"), [("NOTE nobody", "nobody"), ("00:04.000 -->", "4 s -->"), (":04.000", ":04,000")]
)
def test_webvtt_parsing_continues_after_malformed_block(original, replacement):
    assert parse_cues("a.vtt", VTT.replace(original, replacement).encode()) == EXPECTED_CUES


def test_rolling_webvtt_cues_are_deduplicated():
    assert [text for _, _, text in parse_cues("a.en.vtt", ROLLING.encode())] == ["no means no", "no matter", "what"]


def test_identical_consecutive_cues_are_kept():
    text = "1\n00:00:01,000 --> 00:00:02,000\nGo on.\n\n2\n00:00:02,000 --> 00:00:03,000\nGo on.\n"
    assert parse_cues("a.srt", text.encode()) == [(1, 2, "go on"), (2, 3, "go on")]


def parse_adjacent_cues(*texts, layer_count=1):
    """Return the parsed text of back-to-back ASS cues with `texts`, each drawn in `layer_count` layers."""
    lines = (
        f"Dialogue: {layer},0:00:{second:02}.00,0:00:{second + 1:02}.00,Default,,0,0,0,," + text.replace("\n", "\\N")
        for second, text in enumerate(texts)
        for layer in range(layer_count)
    )
    return [text for _, _, text in parse_cues("a.ass", (ASS.partition("Dialogue")[0] + "\n".join(lines)).encode())]


@pytest.mark.parametrize("second_cue", ["I think we should go", "I think\nwe should go"])
@pytest.mark.parametrize("layer_count", [1, 2])
def test_words_repeated_across_only_two_cues_are_kept(second_cue, layer_count):
    assert parse_adjacent_cues("Well,\nI think", second_cue, "home", layer_count=layer_count) == [
        "well i think",
        "i think we should go",
        "home",
    ]


@pytest.mark.parametrize("layer_count", [1, 2])
@pytest.mark.parametrize("texts", [["a\nb", "b\nc", "c\nd"], ["a b", "a b c", "a b c d"], ["a b c", "a b c\nd"]])
def test_rolling_and_incremental_captions_are_deduplicated(texts, layer_count):
    assert " ".join(parse_adjacent_cues(*texts, layer_count=layer_count)) == "a b c d"


def test_transcript_parsing_strips_timestamps_and_speaker_labels():
    text = "0:05\nSPEAKER 1: Hello there. [laughs] Come at\n00:00:09 3:30, please"
    assert [text for _, _, text in parse_cues("a.txt", text.encode())] == [
        "hello there",
        "come at",
        "three thirty please",
    ]


@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
@pytest.mark.parametrize(
    "timing",
    [
        "00:00:03 --> 00:00:04",
        "00:03,000 --> 00:04.000",
        "0:0:3.0 --> 0:0:4.0",
        "00:00:03:000\t-->\t00:00:04:000",
        "00:00:03,000 -> 00:00:04,000",
        "00:00:03,000 \u2013> 00:00:04,000",
    ],
)
def test_nonstandard_timing_line_starts_new_cue(header, timing):
    text = f"{header}1\n00:00:01,5 --> 00:00:02,000\nOne\n\n2\n{timing}\nmore\n"
    assert parse_cues("a.vtt", text.encode()) == [(1.5, 2, "one"), (3, 4, "more")]


def test_webvtt_is_rejected_when_it_has_text_but_no_valid_timestamps():
    with pytest.raises(Rejected, match="no cue with timestamps"):
        parse_reference_text("a.vtt", b"WEBVTT\n\n1 s --> 2 s\nhello\n")
    assert parse_reference_text("a.vtt", b"WEBVTT\n") is None
    assert parse_reference_text("a.srt", "\n".encode("utf-8-sig")) is None


@pytest.mark.parametrize("text", [SRT, VTT])
def test_subtitles_with_txt_suffix_are_parsed_without_times(text):
    assert parse_cues("a.txt", text.encode()) == [(None, None, words) for _, _, words in EXPECTED_CUES]


def test_karaoke_cues_are_merged():
    lines = ["<u>Go</u> on now", "Go <u>on</u> now", "Go on now", "Go on <u>now</u>", "<u>Stop</u>"]
    text = format_srt(lines, [(second, second + 1) for second in range(5)])
    assert parse_cues("a.srt", text.encode()) == [(0, 4, "go on now"), (4, 5, "stop")]


def test_transcript_parsing_distinguishes_timestamps_from_time_of_day():
    assert [text for _, _, text in parse_cues("a.txt", b"0:05 we go\n0:59 on\n12:10 now")] == ["we go", "on", "now"]
    assert parse_cues("a.txt", b"9:30 is late")[0][2] == "nine thirty is late"


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.vtt", VTT), ("a.ass", ASS)])
def test_subtitle_parsing_continues_after_nul(name, text):
    assert parse_cues(name, text.replace("sell", "sell\0").replace("tables", "\0tables").encode()) == EXPECTED_CUES


def test_ass_drawings_are_not_words():
    texts = [r"{\an7\p1}m 0 0 l 100 0 100 100", r"go{\p2}m 0 0 b 1 2{\c&H0&}l 3 4{\p0}on", r"{\pos(1,2)\p0}home"]
    assert parse_adjacent_cues(*texts) == ["go on", "home"]


@pytest.mark.parametrize("annotation", ["<rt>red</rt>", "<rt.small>red", "<rp>/</rp><rt>red</rt><rp>/</rp>"])
def test_webvtt_ruby_text_is_not_words(annotation):
    text = f"WEBVTT\n\n00:01.000 --> 00:02.000\nwe <ruby>read{annotation}</ruby> it\n"
    assert parse_cues("a.vtt", text.encode()) == [(1, 2, "we read it")]


@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
def test_whisper_cpp_subword_cues_are_merged(header):
    text = header + format_srt([" go", " ag", "ain", " now"], [(second, second + 1) for second in range(4)])
    assert parse_cues("a.srt", text.encode()) == [(0, 1, "go"), (1, 3, "again"), (3, 4, "now")]
