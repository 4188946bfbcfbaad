"""Tests of the formats with word-level timestamps."""

import itertools
import json

import pytest

from lipreading.text.formats.registry import parse_reference_text
from tests.lipreading.text.test_subtitles import parse_cues
from tests.support.talks import format_textgrid


def parse_words(name, text, encoding="utf-8"):
    return [tuple(word) for word in parse_reference_text(name, text.encode(encoding)).words]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_textgrid_supports_any_language_and_encoding(encoding):
    intervals = [(0, 0.5, ""), (0.5, 0.9, "привет"), (0.9, 1.2, "<unk>"), (1.2, 1.3, "sp"), (1.3, 1.7, "नमस्ते")]
    text = format_textgrid({"phones": [(0.5, 0.6, "p")], "words": intervals})
    assert parse_words("a.TextGrid", text, encoding) == [("привет", 0.5, 0.9, 1, 0), ("नमस्ते", 1.3, 1.7, 1, 2)]


def test_textgrid_drops_overlapping_words_of_two_speakers():
    text = format_textgrid(
        {"ann - words": [(0, 1, "one"), (2, 3, "both")], "bo - words": [(1, 2, "two"), (2.1, 3, "too")]}
    )
    assert parse_words("a.TextGrid", text) == [("one", 0, 1, 1, 0), ("two", 1, 2, 1, 1)]


def test_whisper_json_returns_words_or_cues():
    timed_words = [{"word": " ¿Qué", "start": 1, "end": 1.2, "probability": 0.5}, {"word": "20"}]
    timed_words.append({"word": " tal?", "start": 1.5, "end": 2, "score": 0.75})
    text = json.dumps({"segments": [{"start": 1, "end": 2, "text": " Hello.", "words": timed_words}]})
    assert parse_words("a.json", text) == [("Qué", 1, 1.2, 0.5, 0), ("tal", 1.5, 2, 0.75, 2)]
    assert parse_reference_text("a.json", text.encode()).is_model_labeled
    segments_only = json.dumps({"segments": [{"start": 1, "end": 2, "text": " Hello."}]}).encode()
    assert parse_cues("a.json", segments_only) == [(1, 2, "hello")]
    assert parse_reference_text("a.json", b'{"title": "what a downloader saves"}') is None


def test_lrs_text_returns_words_or_cues():
    header = "Text:  IT'S HERE\r\nConf:  4\r\n"
    text = header + "\r\nWORD\tSTART\tEND\tASDSCORE\r\nIT'S 0.08 0.3 5.1\r\nHERE 0.3 0.75 6.2\r\n"
    assert parse_words("00001.txt", text) == [("it's", 0.08, 0.3, 1, 0), ("here", 0.3, 0.75, 1, 1)]
    assert parse_cues("00001.txt", header.encode()) == [(None, None, "it's here")]


def test_textgrid_drops_every_word_that_overlaps_a_long_word():
    text = format_textgrid(
        {"ann - words": [(0, 2, "long")], "bo - words": [(0.2, 0.5, "a"), (0.6, 0.9, "b"), (2, 3, "c")]}
    )
    assert [word[0] for word in parse_words("a.TextGrid", text)] == ["c"]


@pytest.mark.parametrize(
    ("labels", "expected"), [("SIL a SIL b", "a b"), ("a sil b sil", "a b"), ("a sil b", "a sil b")]
)
def test_textgrid_treats_sil_as_silence_only_if_it_starts_or_ends_a_tier(labels, expected):
    text = format_textgrid({"words": [(second, second + 1, label) for second, label in enumerate(labels.split())]})
    assert [word[0] for word in parse_words("a.TextGrid", text)] == expected.split()


def test_whisper_json_merges_tokens_and_skips_annotations_and_symbols():
    tokens = [" 3", ".5", "%", " at", " (door", " slams).", " o", "'clock"]
    timed_words = [
        {"word": token, "start": second, "end": second + 1, "probability": 1 - second / 8}
        for second, token in enumerate(tokens)
    ]
    assert parse_words("a.json", json.dumps({"segments": [{"words": timed_words}]})) == [
        ("three", 0, 0.714286, 0.75, 0),
        ("point", 0.714286, 1.428572, 0.75, 1),
        ("five", 1.428572, 2.000001, 0.75, 2),
        ("percent", 2.000001, 3, 0.75, 3),
        ("at", 3, 4, 0.625, 4),
        ("o'clock", 6, 8, 0.125, 7),
    ]


def format_word_textgrid(*labels):
    return format_textgrid({"words": [(second, second + 1, label) for second, label in enumerate(labels)]})


def format_whisper_json(*segments, **fields):
    """Return JSON with a segment for each "|"-separated string of tokens. Each token lasts a second."""
    seconds = itertools.count()
    token_lists = [
        [
            {"word": token, "start": second, "end": second + 1}
            for token, second in zip(tokens.split("|"), seconds, strict=False)
        ]
        for tokens in segments
    ]
    return json.dumps({"segments": [{"words": tokens} for tokens in token_lists], **fields})


def parse_labels(name, text, language="en"):
    return [word.word for word in parse_reference_text(name, text.encode(), language).words]


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ([" five| ag", "ain| so|on|."], "five again soon"),
        (["\u2581so|on|\u2581now"], "soon now"),
        (["go| so|on", "lay| it"], "go soon lay it"),
        (["go|so|on"], "go so on"),
        ([" well|-known| don|'t"], "well known don't"),
        ([" OK|你好|世界"], "OK 你好 世界"),
        ([" go| (door| sl", " on| now"], "go on now"),
    ],
)
def test_whisper_json_merges_subword_tokens(segments, expected):
    assert parse_labels("a.json", format_whisper_json(*segments)) == expected.split()


def test_whisper_json_takes_word_boundaries_from_segment_text_when_tokens_have_no_spaces():
    document = json.loads(format_whisper_json("so|on|so|on"))
    document["segments"][0]["text"] = " soon so on"
    assert parse_words("a.json", json.dumps(document)) == [("soon", 0, 2, 1, 0), ("so", 2, 3, 1, 1), ("on", 3, 4, 1, 2)]


def test_whisper_timestamped_json_returns_words_with_confidence():
    words = [
        {"text": "Go,", "start": 1, "end": 2, "confidence": 0.25},
        {"text": "[*]", "start": 2, "end": 3, "confidence": 0},
        {"text": "on", "start": 3, "end": 4, "confidence": 0.75},
    ]
    text = json.dumps({"segments": [{"text": " Go, on", "words": words}]})
    assert parse_words("a.json", text) == [("Go", 1, 2, 0.25, 0), ("on", 3, 4, 0.75, 2)]


def create_whisper_cpp_entry(text, start_milliseconds, end_milliseconds, **fields):
    return {"text": text, "offsets": {"from": start_milliseconds, "to": end_milliseconds}, **fields}


WHISPER_CPP_TOKENS = [(" So", 0, 200), ("on", 200, 500), (",", 500, 900), (" go", 900, 1200), (" home", 1200, 1500)]


def test_whisper_cpp_json_returns_cues_when_it_has_only_segments():
    segments = [create_whisper_cpp_entry(" Go ag", 500, 2000), create_whisper_cpp_entry("ain now.", 2000, 3000)]
    segments.append(create_whisper_cpp_entry(" [BLANK_AUDIO]", 3000, 9000))
    assert parse_cues("a.json", json.dumps({"transcription": segments}).encode()) == [(0.5, 3, "go again now")]


def test_whisper_cpp_json_returns_words_when_segments_are_tokens():
    segments = [create_whisper_cpp_entry(*token) for token in [("", 0, 0), *WHISPER_CPP_TOKENS]]
    assert parse_words("a.json", json.dumps({"transcription": segments})) == [
        ("Soon", 0, 0.5, 1, 0),
        ("go", 0.9, 1.2, 1, 1),
        ("home", 1.2, 1.5, 1, 2),
    ]


def test_whisper_cpp_full_json_skips_special_tokens_and_split_characters():
    entries = [("[_BEG_]", 0, 0), *WHISPER_CPP_TOKENS, ("[_TT_75]", 1500, 1500)]
    tokens = [create_whisper_cpp_entry(*entry, p=0.75) for entry in entries]
    segment = create_whisper_cpp_entry(" Soon, gé home", 0, 1500, tokens=tokens)
    content = json.dumps({"transcription": [segment]}, ensure_ascii=False).encode().replace(b'" go"', b'" g\xc3"')
    assert parse_reference_text("a.json", content).words == [("Soon", 0, 0.5, 0.75, 0), ("home", 1.2, 1.5, 0.75, 2)]


@pytest.mark.parametrize(
    ("labels", "language", "expected"),
    [
        ("blue 's at", "en", [("blue's", 0, 2), ("at", 2, 3)]),
        ("do n\u2019t", "en", [("don't", 0, 2)]),
        ("<unk> 's at", "en", [("at", 2, 3)]),
        ("blue sp 's", "en", [("blue", 0, 1)]),
        ("l' avion", "fr", [("l'avion", 0, 2)]),
        ("is 't", "nl", [("is", 0, 1)]),
    ],
)
def test_textgrid_joins_clitic_to_its_host_word(labels, language, expected):
    words = parse_reference_text("a.TextGrid", format_word_textgrid(*labels.split()).encode(), language).words
    assert [word[:3] for word in words] == expected


@pytest.mark.parametrize("numeral", ["5", "25,", "21st", "$5", "7%", "3.5", "1984."])
def test_numeral_has_same_labels_in_every_format(numeral):
    [(_, _, expected)] = parse_cues("a.txt", numeral.encode())
    assert parse_labels("a.json", format_whisper_json(f" {numeral}")) == expected.split()
    assert parse_labels("a.TextGrid", format_word_textgrid(numeral)) == expected.split()


@pytest.mark.parametrize("numeral", ["105", "1,500", "9:05", "$2.50"])
def test_numeral_is_omitted_when_it_has_several_readings(numeral):
    assert parse_words("a.TextGrid", format_word_textgrid("a", numeral, "b")) == [("a", 0, 1, 1, 0), ("b", 2, 3, 1, 2)]


def test_numeral_is_spelled_in_language_of_text():
    assert parse_labels("a.json", format_whisper_json(" 20", language="fr")) == ["vingt"]
    assert parse_labels("a.TextGrid", format_word_textgrid("20"), "deu") == ["zwanzig"]


@pytest.mark.parametrize(("start", "end"), [(2, 1.5), (-1, 2)])
def test_word_with_invalid_times_is_omitted(start, end):
    intervals = [(0, 1, "a"), (start, end, "b"), (2, 3, "c")]
    words = [{"word": word, "start": start, "end": end} for start, end, word in intervals]
    assert parse_words("a.json", json.dumps({"segments": [{"words": words}]})) == [("a", 0, 1, 1, 0), ("c", 2, 3, 1, 2)]


def test_textgrid_omits_reversed_interval():
    text = format_textgrid({"words": [(0, 1, "a"), (2, 1.5, "b"), (2, 3, "c")]})
    assert parse_labels("a.TextGrid", text) == ["a", "c"]


def test_non_english_ordinal_is_omitted():
    assert parse_labels("a.TextGrid", format_word_textgrid("am", "3.", "Mai"), "de") == ["am", "Mai"]


def test_english_conjunction_is_not_joined_to_next_word():
    assert parse_labels("a.TextGrid", format_word_textgrid("rock", "n'", "roll"))[::2] == ["rock", "roll"]
