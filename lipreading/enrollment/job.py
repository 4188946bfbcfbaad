"""`enroll`, which synchronizes a profile with the clips of a SOURCE."""

import os
from contextlib import closing

import numpy as np

from lipreading.engine.config import ProgressCallback
from lipreading.enrollment.archive import SavedProfile, open_archive
from lipreading.enrollment.config import EnrollConfig
from lipreading.enrollment.profile import Profile
from lipreading.enrollment.results import Enrolled, RejectedClip
from lipreading.enrollment.source import SourceListing, iter_crops, list_source, require_clips
from lipreading.enrollment.transaction import Transaction, validate_example_count
from lipreading.errors import Rejected, RejectReason
from lipreading.inference.phrases.manifest import PROFILE_FILENAME, Example, Origin, Phrase
from lipreading.storage.location import Location, PathLike


def run_enroll_job(
    source: PathLike, profile_path: PathLike, config: EnrollConfig, on_progress: ProgressCallback | None = None
) -> Enrolled:
    """Add the new clips of `source` to the profile at `profile_path`, and remove those that it no longer lists.

    If `source` is a profile or a saved one, its examples are copied, and nothing is removed.
    """
    location = Location.parse(source)
    if location.is_directory() and (location / PROFILE_FILENAME).exists():
        return _copy_examples(SavedProfile.from_directory(location), profile_path, config)
    if location.is_file() and location.name.lower().endswith(".zip"):
        with location.open() as file, open_archive(file, location) as saved:
            return _copy_examples(saved, profile_path, config)

    listing = list_source(location, config.fps)
    validate_example_count(len(listing.clips))
    # An empty SOURCE is more likely an unmounted disk than a request to remove its examples.
    require_clips(listing)
    profile = Profile.open_or_create(profile_path, config.encoder, config.crop)
    manifest = profile.read_manifest()
    enrolled = {origin for _, example in manifest.iter_examples() for origin in example.origins}
    pending = [listed for listed in listing.clips if listed.origin not in enrolled]
    detail = "the video is not in a directory that is named after its phrase"
    rejects = [RejectedClip(path, RejectReason.NO_TEXT, detail) for path in listing.unlabeled_paths]
    added_count = 0
    unchanged_count = len(listing.clips) - len(pending)
    with closing(iter_crops(pending, manifest.cube, config)) as results:
        for completed_count, (listed, crops) in enumerate(zip(pending, results, strict=True), 1):
            if isinstance(crops, Rejected):
                rejects.append(RejectedClip(listed.origin.path, crops.reason, crops.detail))
            else:
                with profile.edit() as transaction:
                    is_added = _add_clip(transaction, listed.origin, crops)
                added_count += is_added
                unchanged_count += not is_added
            if on_progress:
                on_progress(completed_count, len(pending))
    with profile.edit() as transaction:
        removed_count = _remove_outdated(transaction, listing)
    return _summarize(profile, added_count, removed_count, unchanged_count, rejects)


def _copy_examples(saved: SavedProfile, profile_path: PathLike, config: EnrollConfig) -> Enrolled:
    profile = Profile.open_or_create(profile_path, config.encoder, config.crop, saved.manifest.cube)
    added_count = profile.merge(saved)
    saved_count = sum(len(phrase.examples) for phrase in saved.manifest.list_phrases())
    return _summarize(profile, added_count, 0, saved_count - added_count, [])


def _add_clip(transaction: Transaction, origin: Origin, crops: np.ndarray) -> bool:
    """Add the `crops` of the clip at `origin`, and return whether they are new."""
    phrase = _find_phrase_of_label(transaction, origin) or transaction.get_or_create_phrase(origin.label)
    _, is_new = transaction.add_example(phrase, crops, origin)
    return is_new


def _find_phrase_of_label(transaction: Transaction, origin: Origin) -> Phrase | None:
    """Return the phrase that holds the other clips with the label of `origin`. It may have been renamed since."""
    for phrase, example in transaction.manifest.iter_examples():
        is_match = any((other.source, other.label) == (origin.source, origin.label) for other in example.origins)
        if is_match and not phrase.is_deleted:
            return phrase
    return None


def _remove_outdated(transaction: Transaction, listing: SourceListing) -> int:
    """Remove the examples that only `listing`'s source had, and that it has dropped or replaced. Return their number.

    A clip that is still listed keeps its example if its new content was rejected.
    """
    manifest = transaction.manifest
    listed = {clip.origin.key: clip.origin for clip in listing.clips}
    enrolled = {origin for _, example in manifest.iter_examples() for origin in example.origins}
    # A source that has vanished, and whose crops this one has at the same paths, was moved here.
    moved_sources = {source for source in {origin.source for origin in enrolled} if _is_missing_path(source)}

    def is_outdated(origin: Origin, example: Example) -> bool:
        if origin.source != listing.name:
            moved_origin = listed.get((listing.name, origin.clip_id, origin.label))
            return origin.source in moved_sources and moved_origin in example.origins
        latest = listed.get(origin.key)
        return latest is None or (latest != origin and latest in enrolled)

    removed_count = 0
    for phrase, example in list(manifest.iter_examples()):
        if not example.origins:
            continue
        example.origins = [origin for origin in example.origins if not is_outdated(origin, example)]
        if not example.origins:
            phrase.examples.remove(example)
            removed_count += not (example.is_deleted or phrase.is_deleted)
            if not phrase.examples:
                manifest.phrases.remove(phrase)
    return removed_count


def _is_missing_path(source: str) -> bool:
    return "://" not in source and not os.path.exists(source)


def _summarize(profile: Profile, added: int, removed: int, unchanged: int, rejects: list[RejectedClip]) -> Enrolled:
    phrases = profile.model.phrases
    example_count = sum(len(phrase.examples) for phrase in phrases)
    return Enrolled(added, removed, unchanged, rejects, len(phrases), example_count, profile.find_similar_phrases())
