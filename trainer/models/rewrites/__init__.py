"""Replaces the forward pass of some layers with equivalent operations that are faster on a specific target.

Rewrites do not change any weight, and the saved model is rebuilt from standard layers. The entry point is
`registry.rewrite_model`.
"""
