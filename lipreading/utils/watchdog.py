"""Terminates this process when native code loops without returning to Python.

The timer counts CPU time, so slow storage or a loaded machine never triggers it.
"""

import signal

_timeout_seconds = 0.0


def start_timer(cpu_seconds: float) -> None:
    """Terminate the process with SIGPROF whenever `cpu_seconds` pass without a call to `reset_timer`."""
    global _timeout_seconds
    _timeout_seconds = cpu_seconds
    reset_timer()


def reset_timer() -> None:
    if _timeout_seconds:
        signal.setitimer(signal.ITIMER_PROF, _timeout_seconds)
