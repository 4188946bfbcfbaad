"""Reduces the finite-state grammar of PocketSphinx to a graph whose size is linear in that of the expanded rules.

PocketSphinx gives each alternative its own state, and adds the transitive closure of the epsilon arcs. Removing the
epsilon arcs would connect every word of a rule to every word of the next, so this keeps their transitive reduction.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

EPSILON = ""


class GrammarArc(NamedTuple):
    source: int
    target: int
    phrase: str  # One or more words, or EPSILON.


def reduce_word_graph(
    arcs: Iterable[GrammarArc], start_state: int, final_state: int
) -> tuple[list[GrammarArc], set[int]]:
    """Return arcs and final nodes that accept the nonempty sentences of `arcs`, whose epsilon arcs must be closed.

    Nodes are numbered breadth-first from `start_state`. The returned epsilon arcs form no cycle.
    """
    graph = _ClosedGraph(arcs)
    # The start node has no epsilon arcs, so that every path to a final node consumes a word.
    start_arcs = graph.list_word_arcs(graph.get_closure(start_state))
    queue = [start_arcs]
    nodes_by_state: dict[int, int] = {}
    reduced_arcs = []
    for node, outgoing_arcs in enumerate(queue):
        for arc in outgoing_arcs:
            target = graph.resolve_state(arc.target)
            if target not in nodes_by_state:
                nodes_by_state[target] = len(queue)
                queue.append(graph.list_outgoing_arcs(target))
            reduced_arcs.append(GrammarArc(node, nodes_by_state[target], arc.phrase))
    final_nodes = {nodes_by_state[final_state]} if final_state in nodes_by_state else set()
    return list(dict.fromkeys(reduced_arcs)), final_nodes


class _ClosedGraph:
    """A graph whose epsilon arcs are transitively closed. The states of an epsilon cycle are treated as one."""

    def __init__(self, arcs: Iterable[GrammarArc]) -> None:
        self._word_arcs: defaultdict[int, list[GrammarArc]] = defaultdict(list)
        self._closures: dict[int, set[int]] = {}
        self._resolved_states: dict[int, int] = {}
        for arc in arcs:
            if arc.phrase == EPSILON:
                self.get_closure(arc.source).add(arc.target)
            else:
                self._word_arcs[arc.source].append(arc)

    def get_closure(self, state: int) -> set[int]:
        """Return `state` and the states that its epsilon arcs lead to."""
        return self._closures.setdefault(state, {state})

    def list_word_arcs(self, states: Iterable[int]) -> list[GrammarArc]:
        return sorted(arc for state in states for arc in self._word_arcs[state])

    def list_outgoing_arcs(self, state: int) -> list[GrammarArc]:
        """Return the word arcs of the cycle of `state`, and its epsilon arcs that no others imply."""
        covered_states = self._get_cycle(state)
        arcs = self.list_word_arcs(covered_states)
        # A state has a larger closure than all those after it, so it precedes them in this order.
        for target in sorted(self.get_closure(state), key=lambda member: (-len(self.get_closure(member)), member)):
            if target not in covered_states:
                arcs.append(GrammarArc(state, target, EPSILON))
                covered_states |= self.get_closure(target)
        return arcs

    def resolve_state(self, state: int) -> int:
        """Return the state that replaces `state`, after skipping those whose only outgoing arc is an epsilon arc."""
        equivalent_states = {state}
        while state not in self._resolved_states:
            equivalent_states |= self._get_cycle(state)
            arcs = self.list_outgoing_arcs(state)
            if [arc.phrase for arc in arcs] != [EPSILON]:
                break
            state = arcs[0].target
        state = self._resolved_states.get(state, state)
        self._resolved_states.update(dict.fromkeys(equivalent_states, state))
        return state

    def _get_cycle(self, state: int) -> set[int]:
        return {member for member in self.get_closure(state) if state in self.get_closure(member)}
