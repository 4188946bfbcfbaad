"""Starts the Python workers of an embedded Spark from the installed PySpark package.

Spark puts a zip of the same sources first on their `sys.path`, and compiling those takes almost a second each time.
"""

import runpy
import sys

if __name__ == "__main__":
    sys.path.sort(key=lambda path: path.endswith(("pyspark.zip", "-src.zip", ".jar")))
    runpy.run_module("pyspark.daemon", run_name="__main__")
