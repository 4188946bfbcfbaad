"""Imports TensorFlow and Keras after configuring the environment, and suppresses their start-up logs."""

import atexit
import gc

from lipreading.utils.runtime import defer_garbage_collection, suppress_native_logs
from trainer.runtime.environment import prepare_tensorflow

prepare_tensorflow()
atexit.register(gc.freeze)  # The garbage collection at exit would scan TensorFlow's objects for most of a second.

with suppress_native_logs(), defer_garbage_collection():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()
tf.get_logger().setLevel("ERROR")

__all__ = ["keras", "tf"]
