"""Tests of grammars in JSGF and as lists of sentences."""

import itertools
import re

import numpy as np
import pytest

from lipreading.errors import IncompatibleError, InvalidInputError
from lipreading.inference.decoding.grammar import Grammar
from lipreading.inference.decoding.viterbi import viterbi_decode
from tests.lipreading.inference.helpers import COMMAND_METADATA, create_sentence_metadata, decode_text

JSGF = """#JSGF V1.0 UTF-8;
grammar commands;
// public <commented> = nothing;
public <move> = (Go | /2/ gå) [far] <way>+ {tag};
<way> = left | right;
public <halt> = "go on" | stop;
"""


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("go far left right left", "go far left right left"),
        ("gå right", "gå right"),
        ("go on", "go on"),
        ("stop", "stop"),
        ("stop left left", "go left left"),
    ],
)
def test_jsgf_grammar_accepts_every_public_rule(reference, expected):
    frame_tokens = [token for word in reference.split() for token in (word, word, None)]
    assert decode_text(COMMAND_METADATA, frame_tokens, JSGF).replace("gå left", "go left") == expected


@pytest.mark.parametrize("content", [JSGF, "Go left.\n\nstop\n"])
def test_from_file_ignores_byte_order_mark_and_crlf(content, tmp_path):
    file = tmp_path / "grammar.txt"
    file.write_text(content, "utf-8-sig", newline="\r\n")
    assert Grammar.from_file(file) == Grammar.from_text(content.strip())


def test_build_graph_raises_for_out_of_vocabulary_word():
    with pytest.raises(IncompatibleError, match="vocabulary has no word 'north'"):
        Grammar.from_text("go north").build_graph(COMMAND_METADATA)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "contains no sentence"),
        ("#JSGF V1.0;\ngrammar g;\npublic <s> = go <way>;", "Undefined rule in RHS: <g.way>"),
        ("#JSGF V1.0;\ngrammar g;\npublic <s> = go (left;", "syntax error.* at line 3"),
        ("#JSGF V1.0;\ngrammar g;\npublic <s> = <s> go | stop;", "Only right-recursion"),
        ("#JSGF V1.0;\ngrammar g;\n<s> = go;", "needs a public rule"),
        ("#JSGF V1.0;\ngrammar g;\nimport <other.*>;\npublic <s> = go;", "no import"),
        ("public <s> = go;", "not valid JSGF"),
        ("go " * 100_001, "too large"),
    ],
    ids=range(8),
)
def test_invalid_grammar_raises_with_cause(content, message):
    with pytest.raises(InvalidInputError, match=message):
        Grammar.from_text(content).build_graph(COMMAND_METADATA)


def format_jsgf(expansion, word_rule="a"):
    return f"#JSGF V1.0;\ngrammar g;\npublic <s> = {expansion};\n<w> = {word_rule};"


@pytest.mark.parametrize(
    ("expansion", "alternative", "word_count"),
    [("<w> <w>", "w{0}", 500), ("<w>+", "w{0}", 500), ("[<w>] <w>*", "w{0}", 500), ("<w> <w>", "[a] w{0} [w{0}]", 100)],
)
def test_jsgf_graph_size_is_linear_in_word_count(expansion, alternative, word_count):
    metadata = create_sentence_metadata("a", *(f"w{index}" for index in range(word_count)))
    arc_counts = []
    for count in (word_count // 2, word_count):
        text = format_jsgf(expansion, " | ".join(map(alternative.format, range(count))))
        graph = Grammar.from_text(text).build_graph(metadata)
        arc_counts.append(len(graph.token_ids) + sum(level.shape[1] for level in graph.epsilon_levels))
    assert arc_counts[1] <= 2 * arc_counts[0]
    assert decode_text(metadata, ["w99", "w99", None, "w7", "w7"], text) == "w99 w7"


@pytest.mark.parametrize(
    ("expansion", "pattern"),
    [
        ("(a | b) (a | c)", "[ab][ac]"),
        ("[a] [b] [c]", "a?b?c?"),
        ("([a] [b])* c", "[ab]*c"),
        ("(a [b] | c+)+ [a]", "(ab?|c)+"),
        ("a <s> | b [c]", "a*bc?"),
        ("(a | <NULL>) (b* | c) a", "a?(b*|c)a"),
    ],
)
def test_jsgf_decodes_like_list_of_its_nonempty_sentences(expansion, pattern):
    frame_count = 5
    metadata = create_sentence_metadata("a", "b", "c")
    sequences = (words for length in range(1, frame_count + 1) for words in itertools.product("abc", repeat=length))
    sentences = [" ".join(words) for words in sequences if re.fullmatch(pattern, "".join(words))]
    list_graph = Grammar.from_text("\n".join(sentences)).build_graph(metadata)
    jsgf_graph = Grammar.from_text(format_jsgf(expansion)).build_graph(metadata)
    for scores in np.random.default_rng(0).normal(0, 2, (100, frame_count, 4)):
        jsgf_ids = [span.token_id for span in viterbi_decode(scores, 1, jsgf_graph)]
        assert jsgf_ids == [span.token_id for span in viterbi_decode(scores, 1, list_graph)]
