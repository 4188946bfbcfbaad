"""Transcribes recordings that have no text. Whisper's times can be off by seconds, so its output is then aligned."""

import importlib.util
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lipreading.audio.vad import split_into_chunks
from lipreading.errors import InvalidInputError, MissingDependencyError, NotFoundError, get_first_line
from lipreading.media.audio_reader import SAMPLE_RATE
from lipreading.storage.local import link_into_temp_directory
from lipreading.text.formats.subtitles import parse_transcript
from lipreading.text.language import ENGLISH, create_non_english_rejection
from lipreading.text.transcript import Cue
from lipreading.utils import watchdog

_MODEL_FILE_PATTERNS = ["*.json", "merges.txt", "model.safetensors", "model-?????-of-?????.safetensors"]
_MAX_CHUNK_SECONDS = 30  # Whisper's input window.
_MAX_TOKENS_PER_CHUNK = 220  # Terminates a hallucination loop.


def find_whisper_files(model: str) -> tuple[Path, ...]:
    """Return the files of `model`, which is a local directory or a repository on the Hugging Face Hub."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        # Without the constraints, the latest PyTorch would replace packages that the trainer needs.
        command = 'pip install --constraint requirements.txt ".[transcribe]"'
        raise MissingDependencyError(f"--transcribe requires torch and transformers. In the checkout, run: {command}")
    directory = Path(model).expanduser().absolute()
    if not directory.is_dir():
        directory = _download_model(model)
    files = sorted(file for pattern in _MODEL_FILE_PATTERNS for file in directory.glob(pattern))
    if not ((directory / "config.json").exists() and any(file.suffix == ".safetensors" for file in files)):
        raise InvalidInputError(
            f"--whisper: {model} lacks config.json or model.safetensors. Pass a model in the Transformers format."
        )
    return tuple(files)


def _download_model(repository: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(repository, allow_patterns=_MODEL_FILE_PATTERNS))
    except Exception as error:  # The Hub client propagates the exceptions of whichever HTTP library it uses.
        raise NotFoundError(
            f"--whisper: {repository} is not a directory, and could not be downloaded from the Hugging Face Hub "
            f"({get_first_line(error)[:120]}).\n"
            "On a machine with internet access, run `hf download MODEL --local-dir DIRECTORY`, and pass that directory."
        ) from error


class WhisperTranscriber:
    def __init__(self, files: dict[str, Path]) -> None:
        """Load the model from `files`, which maps original file names to paths, since executors rename their copies."""
        import torch
        from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        with link_into_temp_directory(files) as model_directory:
            self._processor = WhisperProcessor.from_pretrained(model_directory)
            self._model = WhisperForConditionalGeneration.from_pretrained(model_directory, dtype=torch.float32)
        for layer in (*self._model.model.encoder.layers, *self._model.model.decoder.layers):
            layer.register_forward_hook(lambda *_: watchdog.reset_timer())
        language_tokens = getattr(self._model.generation_config, "lang_to_id", {})  # Empty for English-only models.
        self._languages_by_token_id = {token_id: token.strip("<|>") for token, token_id in language_tokens.items()}

    def transcribe(self, audio_blocks: Iterable[np.ndarray]) -> list[Cue]:
        """Return cues for the English speech in `audio_blocks`. Raise `Rejected` if it has only other languages."""
        cues: list[Cue] = []
        other_language_counts = Counter[str]()
        for chunk in split_into_chunks(audio_blocks, _MAX_CHUNK_SECONDS):
            if not len(chunk.detect_speech_frames()):
                continue
            language, text = self._transcribe_chunk(chunk.samples)
            if language == ENGLISH:
                cues += [Cue(cue.text, chunk.start, chunk.end) for cue in parse_transcript(text)]
            else:
                other_language_counts[language] += 1
        if other_language_counts and not cues:
            [(language, _)] = other_language_counts.most_common(1)
            raise create_non_english_rejection(f"Whisper detected the language {language!r}")
        return cues

    def _transcribe_chunk(self, samples: np.ndarray) -> tuple[str, str]:
        """Return the language code and the text of `samples`. The text is empty unless the language is English."""
        import torch

        features = self._processor(samples / 2**15, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        with torch.inference_mode():
            encoder_outputs = self._model.model.encoder(features)
            options = {}
            if self._languages_by_token_id:
                # Detect the language first: if forced to English, Whisper translates other languages.
                token_id = int(self._model.detect_language(encoder_outputs=encoder_outputs)[0])
                language = self._languages_by_token_id[token_id]
                if language != ENGLISH:
                    return language, ""
                options = {"language": ENGLISH, "task": "transcribe"}
            tokens = self._model.generate(
                encoder_outputs=encoder_outputs, max_new_tokens=_MAX_TOKENS_PER_CHUNK, **options
            )
        return ENGLISH, self._processor.batch_decode(tokens, skip_special_tokens=True)[0]
