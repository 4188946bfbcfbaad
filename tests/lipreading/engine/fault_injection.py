"""Injects decoder faults into the sandboxes of a real job, and finds the job's processes."""

import contextlib

import psutil

from tests.support.commands import write_video

SANDBOX_COMMAND = "import serve_requests"
# Every Python process of the job loads this. In a sandbox, it triggers the fault that is appended to a video.
_SITECUSTOMIZE = """
import ctypes, os, signal, sys
if "serve_requests" in " ".join(sys.orig_argv):
    import av
    original_open = av.open
    def open_with_fault(file, *args, **options):
        fault = file.getvalue().rpartition(b"FAULT ")[2]
        if fault == b"crash":
            ctypes.string_at(0)
        while fault == b"hang":
            pass
        if fault.startswith(b"once ") and not os.path.exists(fault[5:]):
            open(fault[5:], "w").close()
            ctypes.string_at(0)
        if fault == b"memory":
            os.kill(os.getpid(), signal.SIGKILL)
        return original_open(file, *args, **options)
    av.open = open_with_fault
"""


def write_faulty_corpus(directory, faults):
    """Write a valid video and one for each of `faults`. Return the corpus, and the environment that enables them."""
    (directory / "hook").mkdir()
    (directory / "hook" / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    write_video(directory / "corpus" / "open" / "valid.mp4")
    for fault in faults:
        with write_video(directory / "corpus" / "open" / f"{fault.split()[0]}.mp4").open("ab") as video:
            video.write(f"FAULT {fault}".encode())
    return directory / "corpus", {"PYTHONPATH": str(directory / "hook")}


def find_sandbox_processes(ancestor):
    sandboxes = []
    for process in psutil.Process(ancestor.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if SANDBOX_COMMAND in " ".join(process.cmdline()):
                sandboxes.append(process)
    return sandboxes


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
