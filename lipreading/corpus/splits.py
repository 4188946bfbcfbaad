"""Assigns videos or speakers to splits by hash, and rebalances if a split or a word would be underrepresented."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from lipreading.corpus.clip import SPLITS, compute_stable_hash

# The split of a recording whose repetitions are divided chronologically among train, val and test. It is stored.
SPLIT_BY_TIME = "by time"

_HASH_SALT = "split"
_MIN_GROUPS_FOR_ALL_SPLITS = 5  # A word with this many groups appears in every split.
_MAX_SMALL_CORPUS_GROUPS = 20
_MIN_TRAIN_FRACTION = 0.6
_MAX_GROUPS_PER_HELD_OUT_GROUP = 20  # Val and test each receive at least 1/20 of the groups.


class SplitGroup(NamedTuple):
    """The clips of one video or one speaker, which must all be in the same split."""

    key: str
    words: frozenset[str]
    split: str | None = None  # Set if the corpus or a stored row fixes the split.
    is_unsegmented: bool = False  # A recording with several repetitions, none of which is stored yet.


def get_hashed_split(key: str) -> str:
    """Return the split for `key`: train, val or test, with probabilities 0.8, 0.1 and 0.1."""
    decile = compute_stable_hash(_HASH_SALT, key) * 10 >> 64
    return {8: "val", 9: "test"}.get(decile, "train")


def assign_splits_by_time(repetition_count: int) -> list[str]:
    """Return the split of each of the `repetition_count` repetitions in one recording, in chronological order."""
    held_out_count = max(1, round(repetition_count / 10))
    val_count = held_out_count if repetition_count > 1 else 0
    test_count = held_out_count if repetition_count > 2 else 0
    train_count = repetition_count - val_count - test_count
    return ["train"] * train_count + ["val"] * val_count + ["test"] * test_count


def balance_splits(group_counts: Mapping[SplitGroup, int]) -> dict[str, str]:
    """Return the new split of each group that must leave its hashed or fixed split, keyed by `SplitGroup.key`.

    `group_counts` maps each group to the number of equivalent groups that it represents.
    """
    balancer = _SplitBalancer(group_counts)
    balancer.satisfy_word_quotas()
    balancer.satisfy_split_quotas()
    balancer.assign_time_splits()
    return {group.key: split for group, split in balancer.assignments.items() if split != _get_initial_split(group)}


def _get_initial_split(group: SplitGroup) -> str:
    return group.split or get_hashed_split(group.key)


def _compute_quotas(group_count: int, has_large_groups: bool) -> dict[str, int]:
    """Return the minimum number of groups for each split, out of `group_count`.

    If `has_large_groups` is set, val and test are filled sooner.
    An assignment that meets these quotas can always meet those for `group_count + 1` by placing the new group.
    """
    val_quota = int(group_count >= (2 if has_large_groups else 3))
    test_quota = int(group_count >= (3 if has_large_groups else _MIN_GROUPS_FOR_ALL_SPLITS))
    train_quota = group_count - val_quota - test_quota
    if test_quota:
        train_quota = min(train_quota, math.ceil(_MIN_TRAIN_FRACTION * group_count))
    return {"train": train_quota, "val": val_quota, "test": test_quota}


class _SplitBalancer:
    """Greedily moves groups between splits, and tracks the number of groups per split and word."""

    def __init__(self, group_counts: Mapping[SplitGroup, int]) -> None:
        # The current split of each group that may be reassigned.
        self.assignments = {
            group: _get_initial_split(group) for group in group_counts if group.split is None or group.is_unsegmented
        }
        self._split_counts = Counter[str]()
        self._split_counts_by_word = defaultdict[str, Counter[str]](Counter)
        self._total_count = 0
        self._total_counts_by_word = Counter[str]()
        for group, count in group_counts.items():
            self._update_counts(group, self.assignments.get(group) or _get_initial_split(group), count)
            self._total_count += count
            for word in group.words:
                self._total_counts_by_word[word] += count
        self._groups_by_hash = sorted(self.assignments, key=lambda group: compute_stable_hash(_HASH_SALT, group.key))
        repeated_words = {word for group in self.assignments if group.is_unsegmented for word in group.words}
        self._quotas_by_word = {
            word: _compute_quotas(count, has_large_groups=word in repeated_words)
            for word, count in self._total_counts_by_word.items()
        }

    def satisfy_word_quotas(self) -> None:
        """Put every word in train, and then fill each word's quotas without dropping another word below its own."""
        movable_groups = self._find_movable_groups()
        words = sorted(movable_groups)
        for word in words:
            if not self._split_counts_by_word[word]["train"]:
                self._move_group(min(movable_groups[word], key=self._get_move_cost), "train")
        for split in SPLITS:
            for word in words:
                candidates = movable_groups[word] if split == "train" else reversed(movable_groups[word])
                for group in candidates:
                    if self._split_counts_by_word[word][split] >= self._quotas_by_word[word][split]:
                        break
                    if self.assignments[group] != split and not self._is_required_by_quota(group):
                        self._move_group(group, split)

    def satisfy_split_quotas(self) -> None:
        """Fill the corpus-wide quotas. A move may remove some of a group's words from its split, but never all."""
        quotas = _compute_quotas(self._total_count, has_large_groups=True)
        for split in ("val", "test"):
            quotas[split] = max(quotas[split], self._total_count // _MAX_GROUPS_PER_HELD_OUT_GROUP)
        for split in SPLITS:
            if self._split_counts[split] >= quotas[split]:
                continue
            candidates = (group for group in reversed(self._groups_by_hash) if group.split is None)
            for group in sorted(candidates, key=self._get_move_cost):
                if self._split_counts[split] >= quotas[split]:
                    break
                current_split = self.assignments[group]
                has_surplus = self._split_counts[current_split] > quotas[current_split]
                if has_surplus and any(self._split_counts_by_word[word][current_split] > 1 for word in group.words):
                    self._move_group(group, split)

    def assign_time_splits(self) -> None:
        """Assign `SPLIT_BY_TIME` to unsegmented train recordings whose words are missing from val."""
        for group in self._groups_by_hash:
            if not group.is_unsegmented or self.assignments[group] != "train":
                continue
            if not any(self._split_counts_by_word[word]["val"] for word in group.words):
                self._move_group(group, SPLIT_BY_TIME)

    def _find_movable_groups(self) -> dict[str, list[SplitGroup]]:
        """Return, for each word, the groups that may be moved to meet its quotas, in hash order."""
        is_small_corpus = self._total_count <= _MAX_SMALL_CORPUS_GROUPS
        movable_groups = defaultdict[str, list[SplitGroup]](list)
        for group in self._groups_by_hash:
            if group.split is not None:
                continue
            for word in group.words:
                # In a large corpus of sentences, nearly every video has a rare word, so all would move to train.
                is_frequent = self._total_counts_by_word[word] >= _MIN_GROUPS_FOR_ALL_SPLITS
                if len(group.words) == 1 or is_small_corpus or is_frequent:
                    movable_groups[word].append(group)
        return movable_groups

    def _is_required_by_quota(self, group: SplitGroup) -> bool:
        split = self.assignments[group]
        return any(self._has_no_surplus(word, split) for word in group.words)

    def _has_no_surplus(self, word: str, split: str) -> bool:
        return self._split_counts_by_word[word][split] <= self._quotas_by_word[word][split]

    def _get_move_cost(self, group: SplitGroup) -> tuple[int, int]:
        """Return the numbers of words that would be missing from train, and below quota, if `group` were moved."""
        split = self.assignments[group]
        untrained_count = 0
        if split == "train":
            untrained_count = sum(self._split_counts_by_word[word]["train"] == 1 for word in group.words)
        return untrained_count, sum(self._has_no_surplus(word, split) for word in group.words)

    def _move_group(self, group: SplitGroup, split: str) -> None:
        self._update_counts(group, self.assignments[group], -1)
        self._update_counts(group, split, 1)
        self.assignments[group] = split

    def _update_counts(self, group: SplitGroup, split: str, delta: int) -> None:
        # A recording that is split by time counts toward val and test, so that later recordings go to train.
        counted_splits = ("val", "test") if split == SPLIT_BY_TIME else (split,)
        for counted_split in counted_splits:
            self._split_counts[counted_split] += delta
            for word in group.words:
                self._split_counts_by_word[word][counted_split] += delta
