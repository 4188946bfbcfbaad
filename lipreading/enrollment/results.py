"""The result of `enroll`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lipreading.enrollment.profile import SimilarPhrases


@dataclass(frozen=True)
class RejectedClip:
    path: str
    reason: str
    detail: str

    def to_json(self) -> dict[str, Any]:
        return {"path": self.path, "reason": self.reason, "detail": self.detail}


@dataclass(frozen=True)
class Enrolled:
    """What `enroll` changed, and what the profile then holds."""

    added: int
    removed: int
    unchanged: int
    rejects: list[RejectedClip]
    phrases: int  # Those that have examples.
    examples: int
    similar: list[SimilarPhrases]

    def to_json(self) -> dict[str, Any]:
        return {
            "added": self.added,
            "removed": self.removed,
            "unchanged": self.unchanged,
            "rejected": len(self.rejects),
            "rejects": [reject.to_json() for reject in self.rejects],
            "phrases": self.phrases,
            "examples": self.examples,
            "similar": [pair.to_json() for pair in self.similar],
        }
