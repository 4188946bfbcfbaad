"""Serializes clips for the review page, up to a limit on its size."""

import html
import json
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lipreading.datasets.cubes import Dataset
from lipreading.quality.model_agreement import ProgressCallback
from lipreading.quality.query import ShardSelection, group_by_shard
from lipreading.quality.ranking import IssueRanking
from lipreading.review.audio import encode_audio
from lipreading.review.sprites import SpriteSheet, encode_sprite_sheet
from lipreading.table.shard import Row
from lipreading.utils.concurrency import read_ahead

_INITIAL_BATCH_SIZE = 64  # The mean size of these clips determines the size of the next batch.
_READ_BUFFER_BYTES = 2**21  # A shard is read one row group at a time, which has about this size.
_PAGE_COLUMNS = frozenset(
    [
        *("clip_id", "label", "source", "speaker", "split", "start", "end", "time"),
        *("reason", "detail", "lip_movement", "confidence", "label_probability"),
    ]
)


class Card(NamedTuple):
    """The serialized form of one clip. Both fields are ASCII."""

    clip_json: str
    media_html: str = ""  # The sprite sheet and any audio. Empty for a reject.

    @property
    def byte_count(self) -> int:
        return len(self.clip_json) + len(self.media_html)


class _ClipMedia(NamedTuple):
    sprite: SpriteSheet
    audio_base64: str | None


class CardBuilder:
    """Builds cards by clip index, which counts the rows of `cubes` and then continues with the rows of `rejects`."""

    def __init__(self, dataset: Dataset, cubes: pa.Table, ranking: IssueRanking, rejects: pa.Table) -> None:
        self._dataset = dataset
        self._cubes = cubes
        self._ranking = ranking
        self._rejects = rejects

    def build_cards(self, clip_indices: np.ndarray, max_bytes: int, on_progress: ProgressCallback) -> dict[int, Card]:
        """Return the cards, by clip index, of the longest prefix of `clip_indices` that fits in `max_bytes`.

        The size of a card is known only after encoding, so clips are encoded in batches that should just fit.
        """
        cards: dict[int, Card] = {}
        used_bytes = 0
        batch_size = _INITIAL_BATCH_SIZE
        while len(cards) < len(clip_indices):
            batch = clip_indices[len(cards) : len(cards) + batch_size]
            expected_count = len(cards) + len(batch) if cards else len(clip_indices)
            media: dict[int, _ClipMedia] = {}
            for shard_media in self._encode_media(batch[batch < len(self._cubes)]):
                media |= shard_media
                on_progress(len(cards) + len(media), expected_count)
            for clip_index in batch.tolist():
                card = self._build_card(clip_index, media.pop(clip_index, None))
                used_bytes += card.byte_count
                if used_bytes > max_bytes:
                    return cards
                cards[clip_index] = card
            batch_size = math.ceil((max_bytes - used_bytes) * len(cards) / used_bytes) + 1
        return cards

    def _encode_media(self, row_indices: np.ndarray) -> Iterator[dict[int, _ClipMedia]]:
        """Yield the sprite sheets and audio of the cubes at `row_indices`, one shard at a time."""
        selections = group_by_shard(self._dataset, self._cubes, row_indices)
        return read_ahead(self._encode_shard, selections, get_size=lambda selection: _READ_BUFFER_BYTES)

    def _encode_shard(self, selection: ShardSelection) -> dict[int, _ClipMedia]:
        rows = self._dataset.iter_rows(selection.shard, selection.positions)
        indexed_rows = zip(selection.row_indices.tolist(), rows, strict=True)
        has_audio = self._dataset.has_audio
        return {
            index: _ClipMedia(encode_sprite_sheet(row["cube"]), encode_audio(row["audio"]) if has_audio else None)
            for index, row in indexed_rows
        }

    def _build_card(self, clip_index: int, media: _ClipMedia | None) -> Card:
        if media is None:
            [row] = self._rejects.slice(clip_index - len(self._cubes), 1).to_pylist()
            return Card(encode_script_json(_select_page_fields(row)))
        [row] = self._cubes.slice(clip_index, 1).to_pylist()
        issues = {check.name: check.format_issue(row) for check in self._ranking.get_failed_checks(clip_index)}
        clip_id = html.escape(row["clip_id"])
        contents = {"audio": media.audio_base64, "sprite": media.sprite.webp_base64}
        return Card(
            clip_json=encode_script_json(
                {**_select_page_fields(row), "issues": issues, "sprite": media.sprite.get_layout()}
            ),
            media_html="".join(
                f'<script type="text/plain" id="{kind}-{clip_id}">{content}</script>\n'
                for kind, content in contents.items()
                if content
            ),
        )


def encode_script_json(value: object) -> str:
    """Return `value` as ASCII JSON that is safe inside a <script> element, because it contains no `<`."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def _select_page_fields(row: Row) -> Row:
    """Return the columns of `row` that the page shows, with floats rounded, and without null or non-finite values."""
    fields = {}
    for name, value in row.items():
        if name not in _PAGE_COLUMNS or value is None:
            continue
        if not isinstance(value, float):
            fields[name] = value
        elif math.isfinite(value):
            fields[name] = round(value, 4)
    return fields
