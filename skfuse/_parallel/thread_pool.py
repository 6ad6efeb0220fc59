"""Threads with the lifetime of the process, so that libraries keep their thread-local caches."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future, wait
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import count
from queue import SimpleQueue

# The threads that are running the current call or one of its callers.
_calling_threads: ContextVar[tuple[threading.Thread, ...]] = ContextVar("threads", default=())


class Task[Result]:
    """A call, its caller's context variables and the future of its result."""

    def __init__(self, function: Callable[[], Result]) -> None:
        self.function = function
        self.context = copy_context()
        self.future: Future[Result] = Future()

    def run(self) -> None:
        """Store the result or the exception in `future`, unless that was cancelled."""
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            result = self.context.run(self._call_function)
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(result)

    def _call_function(self) -> Result:
        _calling_threads.set((*_calling_threads.get(), threading.current_thread()))
        return self.function()


def make_finished_future[Result](result: Result) -> Future[Result]:
    """Return a future that already has `result`."""
    future: Future[Result] = Future()
    future.set_result(result)
    return future


class PersistentThread(threading.Thread):
    """Runs tasks in order. As a daemon it also serves `atexit` handlers, and never blocks exit."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self._tasks: SimpleQueue[Task] = SimpleQueue()

    def run(self) -> None:
        """Run each submitted task."""
        while True:
            self._tasks.get().run()

    def submit[Result](self, function: Callable[[], Result]) -> Future[Result]:
        """Schedule `function` after the tasks that were submitted earlier."""
        task = Task(function)
        self._tasks.put(task)
        return task.future

    def start_call[Result](self, function: Callable[[], Result]) -> Future[Result]:
        """Like `submit`, but a re-entrant call runs in its caller, since it would deadlock."""
        if self not in _calling_threads.get():
            return self.submit(function)
        return make_finished_future(function())

    def call[Result](self, function: Callable[[], Result]) -> Result:
        """Return `function()`, as run by `start_call`."""
        future = self.start_call(function)
        try:
            return future.result()
        finally:
            if not future.cancel():  # after a KeyboardInterrupt, the task may still be running
                wait([future])


class ThreadRegistry:
    """The persistent threads of a process, each started on first use."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Discard all threads: a forked child inherits none of them."""
        self._lock = threading.RLock()
        self._threads: dict[Hashable, PersistentThread] = {}
        self._pool_by_thread: dict[PersistentThread, Executor] = {}

    def get_thread(self, key: Hashable) -> PersistentThread:
        """Return the thread for `key`, starting it if necessary."""
        with self._lock:
            if key not in self._threads:
                thread = PersistentThread(f"skfuse-{key}")
                thread.start()
                self._threads[key] = thread
            return self._threads[key]

    def reserve_thread(self, pool: Executor) -> PersistentThread:
        """Reserve the free pool thread with the lowest index for `pool`, and return it."""
        with self._lock:
            candidates = map(self.get_thread, count())
            thread = next(thread for thread in candidates if thread not in self._pool_by_thread)
            self._pool_by_thread[thread] = pool
            return thread

    def release_thread(self, thread: PersistentThread) -> None:
        """Make a reserved thread available again."""
        with self._lock:
            self._pool_by_thread.pop(thread, None)

    def wait_until_idle(self) -> None:
        """Stop abandoned pools and wait: finalization aborts while a thread is inside torch."""
        with self._lock:
            pools = set(self._pool_by_thread.values())
        for pool in pools:
            pool.shutdown(cancel_futures=True)
        with self._lock:
            threads = set(self._threads.values()) - self._pool_by_thread.keys()
            futures = [thread.submit(lambda: None) for thread in threads]
        wait(futures)


registry = ThreadRegistry()
atexit.register(registry.wait_until_idle)
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=registry.reset)


class PersistentThreadPool(Executor):
    """An executor that borrows persistent threads, and calls `initializer` on each.

    Each of the first `thread_count` tasks gets its own thread, so equal workloads use the same
    threads. Concurrent and nested pools get different threads.
    """

    def __init__(self, thread_count: int, initializer: Callable[[], None] | None) -> None:
        self._thread_count = thread_count
        self._initializer = initializer
        self._loop_by_thread: dict[PersistentThread, Future[None]] = {}
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._is_cancelled = False

    def submit[**Parameters, Result](
        self,
        function: Callable[Parameters, Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Future[Result]:
        """Schedule a call. Only the thread that owns the pool may submit."""
        call = partial(function, *args, **kwargs)
        if len(self._loop_by_thread) == self._thread_count:
            task = Task(call)
            self._tasks.put(task)
            return task.future
        task = Task(partial(self._initialize_and_call, call))
        thread = registry.reserve_thread(self)
        thread.submit(task.run)
        self._loop_by_thread[thread] = thread.submit(self._run_queued_tasks)
        return task.future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Return the threads to the registry."""
        self._is_cancelled = cancel_futures
        loop_by_thread = self._loop_by_thread
        self._loop_by_thread = {}
        for _ in loop_by_thread:
            self._tasks.put(None)
        # The garbage collector may call this on a pool thread, or after daemon threads stopped.
        can_wait = threading.current_thread() not in loop_by_thread and not sys.is_finalizing()
        try:
            if wait and can_wait:
                for loop in loop_by_thread.values():
                    loop.result()
        finally:
            for thread in loop_by_thread:
                registry.release_thread(thread)

    def _initialize_and_call[Result](self, function: Callable[[], Result]) -> Result:
        if self._initializer is not None:
            self._initializer()
        return function()

    def _run_queued_tasks(self) -> None:
        for task in iter(self._tasks.get, None):
            if self._is_cancelled:
                task.future.cancel()
            task.run()
