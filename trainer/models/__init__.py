"""Keras models. A preset names a backbone and a head. This package works with any Keras backend."""
