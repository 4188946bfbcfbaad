"""Tests the calls, the timeouts and the lifetime of the sandbox process."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from lipreading.engine import sandbox as sandbox_module
from lipreading.engine.sandbox import Sandbox
from lipreading.errors import DECODER_CRASH_DETAIL, InfrastructureError, Rejected
from lipreading.utils import watchdog
from tests.lipreading.engine.fault_injection import has_exited
from tests.support.commands import CHECKOUT, build_environment, wait_until


def spin_then_sleep(cpu_seconds=0, sleep_seconds=0):
    deadline = time.process_time() + cpu_seconds
    while time.process_time() < deadline:
        watchdog.reset_timer()
    time.sleep(sleep_seconds)
    return "finished"


def test_call_returns_any_value_from_state_that_initializer_shares():
    state = [None, "first", "second"]
    sandbox = Sandbox(state.pop, timeout_seconds=60, initializer=state.reverse)
    assert [sandbox.call() for _ in range(3)] == [None, "first", "second"]
    with pytest.raises(InfrastructureError, match="IndexError: pop from empty list"):
        sandbox.call()


def test_call_raises_rejected_after_repeated_crash_and_restarts_child():
    sandbox = Sandbox(signal.raise_signal, timeout_seconds=60)
    with pytest.raises(Rejected) as raised:
        sandbox.call(signal.SIGABRT)
    assert (raised.value.reason, raised.value.detail) == ("unreadable", DECODER_CRASH_DETAIL)
    assert sandbox.call(signal.SIGCONT) is None


def test_close_kills_child_and_fails_later_calls():
    sandbox = Sandbox(os.getpid, timeout_seconds=60)
    child = psutil.Process(sandbox.call())
    sandbox.close()
    assert has_exited(child)
    with pytest.raises(InfrastructureError, match="closed"):
        sandbox.call()


def test_call_times_out_when_blocked_but_not_when_making_progress(monkeypatch):
    sandbox = Sandbox(spin_then_sleep, timeout_seconds=0.2)
    sandbox.start()
    monkeypatch.setattr(sandbox_module, "_STALL_TIMEOUT_SECONDS", 0.4)
    assert sandbox.call(cpu_seconds=1.2) == "finished"
    with pytest.raises(InfrastructureError, match="stalled"):
        sandbox.call(sleep_seconds=60)


def test_child_exits_during_call_when_parent_is_killed():
    code = """
import time
from lipreading.engine.sandbox import Sandbox
sandbox = Sandbox(time.sleep, timeout_seconds=60)
print(sandbox.start(), flush=True)
sandbox.call(60)
"""
    env = build_environment(PYTHONPATH=str(CHECKOUT))
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=env) as parent:
        parent.stdout.readline()
        [child] = psutil.Process(parent.pid).children()
        time.sleep(0.3)  # The request reaches the child in this time.
        parent.kill()
    assert wait_until(lambda: has_exited(child), timeout=20)
