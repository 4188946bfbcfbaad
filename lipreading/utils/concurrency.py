"""Thread counts, and concurrent reads for I/O-bound work."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

MAX_PARALLEL_REQUESTS = 16
MAX_COMPUTE_THREADS = 4  # A container's CPU quota may be far below its visible core count.
_MAX_READ_AHEAD_BYTES = 2**25


def get_compute_thread_count() -> int:
    """Return the thread count for CPU-bound work. Arrow's count respects OMP_NUM_THREADS, which schedulers set."""
    import pyarrow as pa

    return min(int(pa.cpu_count()), MAX_COMPUTE_THREADS)


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return the results of the I/O-bound `function` for `items`, in order."""
    with ThreadPoolExecutor(MAX_PARALLEL_REQUESTS) as pool:
        return list(pool.map(function, items))


def read_ahead[T, R](
    read: Callable[[T], R],
    items: Iterable[T],
    get_size: Callable[[T], int] = lambda item: 0,
    thread_count: int = MAX_PARALLEL_REQUESTS,
    on_close: Callable[[], None] = lambda: None,
    max_depth: int = MAX_PARALLEL_REQUESTS,
) -> Generator[R]:
    """Yield `read(item)` for `items` in order, prefetching up to `max_depth` items and 32 MB by `get_size`.

    `on_close` runs when the generator closes, and may cancel the reads that are in progress.
    """
    pool = ThreadPoolExecutor(thread_count)
    pending = deque[tuple[Future[R], int]]()
    pending_bytes = 0
    depth = 2
    try:
        for item in items:
            item_bytes = get_size(item)
            while pending and (len(pending) >= depth or pending_bytes + item_bytes > _MAX_READ_AHEAD_BYTES):
                if not pending[0][0].done():  # The depth grows only on demand, since the consumer may stop early.
                    depth = min(2 * depth, max_depth)
                pending_bytes -= pending[0][1]
                yield pending.popleft()[0].result()
            pending.append((pool.submit(read, item), item_bytes))
            pending_bytes += item_bytes
        while pending:
            yield pending.popleft()[0].result()
    finally:
        on_close()
        pool.shutdown(cancel_futures=True)
