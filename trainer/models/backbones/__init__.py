"""Backbones map pixels in [0, 255], of shape (clips, frames, height, width, channels), to (clips, frames, features).

A multi-stream backbone returns (clips, streams, frames, features), and each stream has a separate loss. Every backbone
follows these rules:

- No weight shape depends on the frame count, so one set of weights serves clips of any length.
- It uses only built-in Keras layers and `keras.ops`, so a saved model loads anywhere in safe mode.
- Every layer with weights has an explicit name, which `weights.transfer_weights` matches.
- Layers draw their seeds when they are constructed, so the construction order determines a seed's initial weights.
- Parameters that match a key of `Preset.options` are public `--model-option` names.
"""
