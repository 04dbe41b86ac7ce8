"""Threads over work that releases the GIL: compression, NumPy and BLAS."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Finding the BLAS libraries is slow, so it is repeated only after an import, which may have loaded another."""
    return ThreadpoolController()


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Results in order. Only a few items run ahead of the reader, so memory stays bounded.

    BLAS is held to one thread meanwhile, which also keeps its rounding the same for any number of `threads`.
    joblib and `Executor.map` run ahead without limit, so a slow reader would find every result in memory.
    """
    with _controller(len(sys.modules)).limit(limits=1, user_api="blas"):
        if threads == 1:
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(threads)
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def thread_each(function: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    """Call `function` on every item for its effect."""
    deque(thread_map(function, items, threads), maxlen=0)
