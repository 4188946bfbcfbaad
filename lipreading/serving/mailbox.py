"""The buffer between a WebSocket and its listener, which holds at most one frame."""

import asyncio
from collections import deque

from lipreading.errors import InvalidInputError

MAX_PENDING_COMMANDS = 16


class Mailbox:
    """Keeps commands (`str`) in order, and only the newest frame (`bytes`). Use it from one event loop."""

    def __init__(self) -> None:
        self.dropped_frame_count = 0
        self._messages = deque[bytes | str]()
        self._has_messages = asyncio.Event()

    def put(self, message: bytes | str) -> None:
        """Append `message`. A frame replaces the pending frame, if there is one."""
        commands = deque[bytes | str](pending for pending in self._messages if isinstance(pending, str))
        if isinstance(message, bytes):
            self.dropped_frame_count += len(self._messages) - len(commands)
            self._messages = commands
        elif len(commands) >= MAX_PENDING_COMMANDS:
            raise InvalidInputError(f"A stream may have at most {MAX_PENDING_COMMANDS} pending commands.")
        self._messages.append(message)
        self._has_messages.set()

    async def get(self) -> bytes | str:
        """Remove and return the oldest message, after waiting for one."""
        await self._has_messages.wait()
        message = self._messages.popleft()
        if not self._messages:
            self._has_messages.clear()
        return message
