"""Creates corpus directories and lists them without the engine."""

from lipreading.corpus.clip import LabelConfig
from lipreading.corpus.loader import open_corpus
from lipreading.corpus.scan import CorpusFile, walk_directory
from lipreading.storage.location import Location


def create_and_scan_corpus(directory, paths, get_content=lambda path: ""):
    """Write the files at `paths` under `directory`. Return the opened corpus and the result of scanning it."""
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(get_content(path))
    corpus = open_corpus(Location.parse(directory), LabelConfig())
    return corpus, list(walk_directory(corpus.root, ""))


def create_and_list_clips(directory, paths, get_content=lambda path: ""):
    """Write the files at `paths` under `directory`. Return the name of the detected layout, and its clips."""
    corpus, entries = create_and_scan_corpus(directory, paths, get_content)
    layout = corpus.layout
    files = [
        entry
        for entry in entries
        if isinstance(entry, CorpusFile) and (entry.is_video or entry.suffix == layout.sidecar_suffix)
    ]
    pairs = layout.pair_sidecars(files).pairs if layout.pair_sidecars else [(file, None) for file in files]
    return layout.name, [clip for video, sidecar in pairs for clip in layout.list_clips(corpus.root, video, sidecar)]
