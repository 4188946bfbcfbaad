"""Viterbi decoding of per-frame scores over a graph of tokens. A token is a word or a character."""

from collections import defaultdict
from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

BLANK = -1  # The last class. It represents silence and unknown speech, and separates two equal tokens.
SPACE = " "
_CANDIDATES_PER_FRAME = 4  # Unconstrained decoding considers only the tokens that rank this high in some frame.


def tokenize(sentence: str, is_character_level: bool) -> list[str]:
    """Return the words of `sentence`, or if `is_character_level`, its characters with a space after each word."""
    words = sentence.split()
    if is_character_level:
        return [character for word in words for character in word + SPACE]
    return words


class TokenSpan(NamedTuple):
    token_id: int
    start: int  # The index of the first frame.
    stop: int  # The index after the last frame.


class DecodingGraph:
    """A finite-state acceptor of tokens. Node 0 is the start node."""

    def __init__(
        self,
        arcs: Iterable[tuple[int, int, int]],
        final_nodes: Iterable[int],
        epsilon_arcs: Iterable[tuple[int, int]] = (),
    ) -> None:
        """Each of `arcs` is (source node, target node, token id). Every node also gets a self-loop for the blank.

        Each of `epsilon_arcs` is (source node, target node), and consumes no frame. They must form no cycle, and none
        may leave the start node.
        """
        token_arcs = np.array(list(arcs), int).reshape(-1, 3)
        self.epsilon_levels = _group_epsilon_arcs(epsilon_arcs)
        last_node = max(array.max(initial=0) for array in (token_arcs[:, :2], *self.epsilon_levels))
        nodes = np.arange(last_node + 1)
        blank_arcs = np.column_stack([nodes, nodes, np.full(len(nodes), BLANK)])
        all_arcs = np.concatenate([token_arcs, blank_arcs])
        self.sources, self.targets, self.token_ids = all_arcs[np.argsort(all_arcs[:, 1], kind="stable")].T
        self.arc_offsets = np.searchsorted(self.targets, nodes)  # The index of the first arc into each node.
        self.final_nodes = np.array(sorted(final_nodes), int)


def _group_epsilon_arcs(arcs: Iterable[tuple[int, int]]) -> list[np.ndarray]:
    """Return `arcs` as arrays of (sources, targets), such that all arcs into a node precede the arcs out of it."""
    sources_by_target = defaultdict(list)
    for source, target in arcs:
        sources_by_target[target].append(source)
    sorter = TopologicalSorter(sources_by_target)
    sorter.prepare()
    levels = []
    while sorter.is_active():
        targets = sorter.get_ready()
        sorter.done(*targets)
        level = [(source, target) for target in targets for source in sources_by_target[target]]
        if level:
            levels.append(np.transpose(level))
    return levels


def viterbi_decode(scores: np.ndarray, insertion_penalty: float, graph: DecodingGraph | None = None) -> list[TokenSpan]:
    """Return the most probable tokens for `scores`, which are (frames, classes) log-probabilities.

    Each token costs `insertion_penalty`. Without a `graph`, any token may follow any other. The result is empty if
    there are too few frames to reach a final node.
    """
    graph = graph or _build_unconstrained_graph(scores)
    arc_indices = np.arange(len(graph.token_ids))
    arc_costs = np.where(graph.token_ids == BLANK, 0.0, insertion_penalty)
    arc_scores = np.full(len(arc_indices), -np.inf)
    arc_start_frames = np.zeros(len(arc_indices), np.int32)
    node_scores = np.full(len(graph.arc_offsets), -np.inf)
    node_scores[0] = 0
    # The backpointers for each frame and node: the best incoming arc, and the frame at which that arc was entered.
    best_arcs = np.empty((len(scores), len(node_scores)), np.int32)
    best_start_frames = np.empty_like(best_arcs)
    for frame_index, frame_scores in enumerate(scores):
        entry_scores = node_scores[graph.sources] - arc_costs
        arc_start_frames[entry_scores > arc_scores] = frame_index
        arc_scores = np.maximum(arc_scores, entry_scores) + frame_scores[graph.token_ids]
        node_scores = np.maximum.reduceat(arc_scores, graph.arc_offsets)
        # A vectorized argmax over the incoming arcs of each node. The last arc wins a tie.
        candidate_arcs = np.where(arc_scores == node_scores[graph.targets], arc_indices, 0)
        best_arcs[frame_index] = np.maximum.reduceat(candidate_arcs, graph.arc_offsets)
        _follow_epsilon_arcs(graph, node_scores, best_arcs[frame_index])
        best_start_frames[frame_index] = arc_start_frames[best_arcs[frame_index]]

    final_node = graph.final_nodes[node_scores[graph.final_nodes].argmax()]
    if not np.isfinite(node_scores[final_node]):
        return []
    return _trace_back(graph, final_node, best_arcs, best_start_frames)


def _follow_epsilon_arcs(graph: DecodingGraph, node_scores: np.ndarray, best_arcs: np.ndarray) -> None:
    """Update one frame's `node_scores` and `best_arcs` in place with the paths that end in epsilon arcs."""
    for sources, targets in graph.epsilon_levels:
        np.maximum.at(node_scores, targets, node_scores[sources])
        is_best = node_scores[sources] == node_scores[targets]
        best_arcs[targets[is_best]] = best_arcs[sources[is_best]]


def _trace_back(
    graph: DecodingGraph, final_node: int, best_arcs: np.ndarray, best_start_frames: np.ndarray
) -> list[TokenSpan]:
    spans = []
    node = final_node
    stop = len(best_arcs)
    while stop:
        arc = best_arcs[stop - 1, node]
        start = int(best_start_frames[stop - 1, node])
        if graph.token_ids[arc] != BLANK:
            spans.append(TokenSpan(int(graph.token_ids[arc]), start, stop))
        node = graph.sources[arc]
        stop = start
    return spans[::-1]


def _build_unconstrained_graph(scores: np.ndarray) -> DecodingGraph:
    candidate_count = min(_CANDIDATES_PER_FRAME, scores.shape[1] - 1)
    token_ids = np.unique(np.argpartition(scores[:, :BLANK], -candidate_count, axis=1)[:, -candidate_count:])
    return DecodingGraph(((0, 0, token_id) for token_id in token_ids.tolist()), final_nodes=[0])
