"""Random numbers for augmentation that are identical on every Keras backend."""

import math

from keras import ops

from trainer.models.layers import Tensor

UNIFORM_SAMPLES_PER_CLIP = 72  # Enough for all augmentations at once.
AUDIO_UNIFORM_SAMPLES_PER_CLIP = 24  # These are separate, so that the video's augmentation does not depend on them.


class RandomStream:
    """Consumes the columns of `uniform_samples` in order. Each method returns an array of shape (clips, count).

    The data loader generates the samples, because TensorFlow, XLA and JAX produce different numbers from one seed.
    Reordering the calls changes the augmentation of a resumed run.
    """

    def __init__(self, uniform_samples: Tensor) -> None:
        self._uniform_samples = uniform_samples
        self._next_column = 0

    def sample_uniform(self, count: int = 1) -> Tensor:
        """Return `count` values per clip, uniform in [0, 1)."""
        first_column = self._next_column
        self._next_column += count
        return self._uniform_samples[:, first_column : self._next_column]

    def sample_symmetric(self, count: int = 1) -> Tensor:
        """Return `count` values per clip, uniform in [-1, 1)."""
        return 2 * self.sample_uniform(count) - 1

    def sample_integers(self, limit: Tensor | int, count: int = 1) -> Tensor:
        """Return `count` integers per clip, uniform in [0, `limit`), as floats."""
        return ops.minimum(ops.floor(self.sample_uniform(count) * limit), limit - 1)

    def sample_normal(self, count: int) -> Tensor:
        """Return `count` values per clip from the standard normal distribution."""
        return math.sqrt(2) * ops.erfinv(0.99999 * self.sample_symmetric(count))
