"""Classifies the exceptions of tasks, and converts them to errors for the user."""

from typing import NamedTuple, Self

from lipreading import errors
from lipreading.errors import InfrastructureError, LipreadingError, Rejected
from lipreading.storage.errors import describe_error

MAX_TASK_ATTEMPTS = 4  # On one machine. It equals Spark's default on a cluster.
RERUN_HINT = "Finished work is committed. Fix the cause, then run the same command again."


def is_retryable(error: Exception) -> bool:
    """Return whether another attempt of the task that raised `error` could succeed."""
    return isinstance(error, InfrastructureError) or not isinstance(error, LipreadingError)


class TaskFailure(NamedTuple):
    """The exception of a task as two strings, which can pass through the JVM and contain no credentials."""

    class_name: str  # The name of a class in `lipreading.errors`.
    message: str

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        if is_retryable(error):
            return cls(InfrastructureError.__name__, f"A task failed: {describe_error(error)}\n{RERUN_HINT}")
        # Only these classes can be constructed from a message alone.
        bases = (base for base in type(error).__mro__ if base.__module__ == errors.__name__ and base is not Rejected)
        return cls(next(bases).__name__, describe_error(error))

    def to_error(self) -> LipreadingError:
        error_class: type[LipreadingError] = getattr(errors, self.class_name)
        return error_class(self.message)
