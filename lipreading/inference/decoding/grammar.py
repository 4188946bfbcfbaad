"""Parses `--grammar`, which lists the allowed sentences either in JSGF or one per line."""

import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lipreading.config import TaskType
from lipreading.errors import IncompatibleError, InvalidInputError
from lipreading.inference.decoding.viterbi import DecodingGraph, tokenize
from lipreading.inference.decoding.word_graph import EPSILON, GrammarArc, reduce_word_graph
from lipreading.storage.location import Location, PathLike
from lipreading.storage.text_file import read_text_file
from lipreading.text.labels import normalize_label, split_words
from lipreading.utils.extras import require_extra

if TYPE_CHECKING:
    from lipreading.inference.metadata import ModelMetadata

_MAX_FILE_BYTES = 2**20
_MAX_ARC_COUNT = 100_000
_COMPILE_TIMEOUT_SECONDS = 10
_ROOT_RULE = "every-public-rule"
# This runs in a subprocess, because PocketSphinx reports an invalid rule only on stderr and returns a partial grammar.
_COMPILE_SCRIPT = f"""import pocketsphinx
grammar = pocketsphinx.Jsgf("grammar.jsgf")
rule = grammar.get_rule(grammar.get_name() + ".{_ROOT_RULE}")
grammar.build_fsg(rule, pocketsphinx.LogMath(), 1.0).writefile("grammar.fsg")"""


@dataclass(frozen=True)
class Grammar:
    """A finite-state grammar over words, without cycles of epsilon arcs. Node 0 is the start node."""

    text: str
    arcs: tuple[GrammarArc, ...]
    final_nodes: frozenset[int]

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        text = read_text_file(Location.parse(path), "The grammar", _MAX_FILE_BYTES)
        return cls.from_text("\n".join(text.splitlines()).strip())

    @classmethod
    def from_text(cls, text: str) -> Self:
        is_jsgf = re.search(r"(?i)#JSGF|\bpublic\s*<", text)
        arcs, final_nodes = _parse_jsgf(text) if is_jsgf else _parse_sentence_list(text)
        if not final_nodes:
            raise InvalidInputError("The grammar contains no sentence. List one per line, or use JSGF.")
        return cls(text, tuple(arcs), frozenset(final_nodes))

    def build_graph(self, metadata: ModelMetadata) -> DecodingGraph:
        """Return the grammar as a graph over the tokens of the model that `metadata` describes."""
        if metadata.task_type is not TaskType.TRANSCRIPTION:
            raise IncompatibleError(
                "--grammar requires a sentence model, but this model classifies single words or phrases."
            )
        ids_by_token = {token: token_id for token_id, token in enumerate(metadata.words)}
        unused_nodes = itertools.count(max(max(arc.source, arc.target) for arc in self.arcs) + 1)
        token_arcs: list[tuple[int, int, int]] = []
        epsilon_arcs = []
        for arc in self.arcs:
            if arc.phrase == EPSILON:
                epsilon_arcs.append((arc.source, arc.target))
                continue
            token_ids = _encode_phrase(arc.phrase, ids_by_token, metadata.is_character_level)
            nodes = [arc.source, *itertools.islice(unused_nodes, len(token_ids) - 1), arc.target]
            token_arcs += zip(nodes[:-1], nodes[1:], token_ids, strict=True)
            _validate_arc_count(len(token_arcs))
        return DecodingGraph(token_arcs, self.final_nodes, epsilon_arcs)


def load_grammar_graph(path: PathLike | None, metadata: ModelMetadata) -> DecodingGraph | None:
    """Return the decoding graph of the grammar file at `path`, or None if `path` is None."""
    return None if path is None else Grammar.from_file(path).build_graph(metadata)


def _encode_phrase(phrase: str, ids_by_token: dict[str, int], is_character_level: bool) -> list[int]:
    """Return the token ids of `phrase` as written, or in lowercase if the model lacks one of those tokens."""
    tokens = tokenize(phrase, is_character_level)
    if not all(token in ids_by_token for token in tokens):
        tokens = tokenize(phrase.lower(), is_character_level)
    for token in tokens:
        if token not in ids_by_token:
            token_type = "character" if is_character_level else "word"
            raise IncompatibleError(
                f"The grammar contains {phrase!r}, but the model's vocabulary has no {token_type} {token!r}."
            )
    return [ids_by_token[token] for token in tokens]


def _parse_sentence_list(text: str) -> tuple[list[GrammarArc], set[int]]:
    """Return the arcs and final nodes of a trie of the lines of `text`."""
    children: dict[tuple[int, str], int] = {}
    final_nodes = set()
    for line in text.splitlines():
        words = _extract_words(line)
        if not words:
            continue
        node = 0
        for word in words:
            node = children.setdefault((node, word), len(children) + 1)
        final_nodes.add(node)
    return [GrammarArc(source, target, word) for (source, word), target in children.items()], final_nodes


def _parse_jsgf(text: str) -> tuple[list[GrammarArc], set[int]]:
    """Return the arcs and final nodes of the union of the public rules in `text`. Weights and tags are ignored."""
    fsg = _compile_jsgf(text)
    start_state, final_state = (int(state) for state in re.findall(r"(?m)^(?:START|FINAL)_STATE (\d+)", fsg))
    arcs, final_nodes = reduce_word_graph(_iter_fsg_arcs(fsg), start_state, final_state)
    _validate_arc_count(len(arcs))
    return arcs, final_nodes


def _iter_fsg_arcs(fsg: str) -> Iterator[GrammarArc]:
    for match in re.finditer(r"(?m)^TRANSITION (\d+) (\d+) \S+ (.*)", fsg):
        source, target, label = match.groups()
        phrase = " ".join(_extract_words(label)) if label else EPSILON
        if label and not phrase:
            raise InvalidInputError(f"The grammar contains {label!r}, which is not a word.")
        yield GrammarArc(int(source), int(target), phrase)


def _compile_jsgf(text: str) -> str:
    """Return the JSGF grammar `text` in the finite-state grammar (FSG) format of PocketSphinx."""
    require_extra("align", "A JSGF grammar")
    text_without_comments = re.sub(r"//.*|/\*(?s:.*?)\*/", "", text)
    public_rules = re.findall(r"\bpublic\s*(<[^>]+>)", text_without_comments)
    if not public_rules or re.search(r"\bimport\s*<", text_without_comments):
        raise InvalidInputError("A JSGF grammar needs a public rule, and must define every rule, with no import.")
    with tempfile.TemporaryDirectory() as temp_directory:
        root_rule = f"<{_ROOT_RULE}> = {' | '.join(public_rules)};"
        Path(temp_directory, "grammar.jsgf").write_text(f"{text}\n{root_rule}\n", "utf-8")
        command = [sys.executable, "-P", "-c", _COMPILE_SCRIPT]
        try:
            process = subprocess.run(command, cwd=temp_directory, capture_output=True, timeout=_COMPILE_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise InvalidInputError(
                f"The grammar is too large: its compilation timed out after {_COMPILE_TIMEOUT_SECONDS} s."
            ) from None
        stderr = process.stderr.decode(errors="replace")
        errors = re.findall(r"ERROR: .*?, line \d+: (.*)", stderr)
        if errors or process.returncode:
            raise InvalidInputError(f"The grammar is not valid JSGF: {errors[0] if errors else stderr[-200:].strip()}")
        return Path(temp_directory, "grammar.fsg").read_text("utf-8")


def _extract_words(text: str) -> list[str]:
    return split_words(normalize_label(text, keep_case=True))


def _validate_arc_count(arc_count: int) -> None:
    if arc_count > _MAX_ARC_COUNT:
        raise InvalidInputError(f"The grammar is too large: it has more than {_MAX_ARC_COUNT:,} arcs.")
