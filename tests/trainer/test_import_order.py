"""TensorFlow reads its environment variables on import, so `trainer.runtime.backend` must be its first importer.

Otherwise oneDNN stays disabled on some CPUs, the CUDA libraries are not loaded, and start-up logs reach the user.
"""

import subprocess
import sys

from tests.support.commands import CHECKOUT

# It stops each import when Keras or TensorFlow is requested, so neither is loaded.
CHECK_SCRIPT = """
import importlib
import sys


class StopImport(BaseException):
    pass


class Finder:
    def find_spec(self, name, path, target=None):
        if name in ("keras", "tensorflow", "trainer.runtime.backend"):
            raise StopImport(name)


sys.meta_path.insert(0, Finder())
for module_name in sys.argv[1:]:
    try:
        importlib.import_module(module_name)
    except StopImport as stop:
        if stop.args[0] != "trainer.runtime.backend":
            print(module_name)
"""


def test_modules_that_use_backend_import_it_before_keras():
    module_names = [
        ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
        for path in sorted((CHECKOUT / "trainer").rglob("*.py"))
        if "\nfrom trainer.runtime.backend import" in path.read_text()
    ]
    assert "trainer.inference" in module_names
    process = subprocess.run([sys.executable, "-c", CHECK_SCRIPT, *module_names], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.split() == []
