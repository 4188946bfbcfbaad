"""Creates and edits profiles: a few examples of each phrase, with the encoder that embeds them."""
