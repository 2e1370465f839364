"""One process's life: an event loop with virtual time, and threads that are greenlets and take turns on it.

A step is one callback of the loop or one call that changes the disk. The seed decides how long each thread takes, and
the step before which the process dies. From then on nothing that it does has any effect.
"""

import asyncio
import heapq
from collections import deque
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from itertools import count

from greenlet import getcurrent, greenlet

from postline.daemon.surroundings import Executors

_STEP_SECONDS = 1e-5
_STEPS_MAX, _LIFE_SECONDS_MAX = 100_000, 90


class Killed(BaseException):
    """Unwinds what is left of a dead process."""


class _Task(asyncio.Task):
    """Sets of tasks are walked in the order of their hashes, which would otherwise be addresses."""

    def __init__(self, coroutine, serial, **options):
        self._serial = serial
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._serial


class Scheduler(asyncio.BaseEventLoop):
    def __init__(self, random, now, *, dies_at_step=None, dies_at_write=None):
        super().__init__()
        self.random, self.now, self.steps, self.writes, self.is_dead = random, now, 0, 0, False
        self._dies_at_step, self._dies_at_write = dies_at_step, dies_at_write
        self._tasks, self._paused, self._turns, self._errors = [], {}, count(), []
        self.main = getcurrent()
        self._default_executor = _Threads(self, 4)
        self.set_exception_handler(self._note_error)

    def time(self):
        return self.now

    def create_task(self, coro, *, name=None, context=None):
        self._tasks.append(task := _Task(coro, len(self._tasks), loop=self, name=name, context=context))
        return task

    def _write_to_self(self):
        """There is no selector to wake."""

    def delay(self):
        """Mostly short, and now and then long enough for everything else to overtake."""
        return self.random.random() * self.random.choice((1e-5, 1e-4, 1e-3, 1e-3, 1e-2, 5e-2))

    def live(self, main):
        """Run a coroutine to its end, or until the process dies. Says whether it died."""
        asyncio._set_running_loop(self)
        task, deadline = self.create_task(main), self.now + _LIFE_SECONDS_MAX
        self.call_at(deadline, int)
        try:
            while not (task.done() or self.is_dead):
                assert self.steps < _STEPS_MAX and self.now < deadline, f"it hangs, in {self._waits()}"
                self._step()
                self.is_dead |= self.steps == self._dies_at_step
            has_died = self.is_dead
        finally:
            self._bury()
            asyncio._set_running_loop(None)
            self._default_executor = None
            self.close()
        if self._errors:
            raise self._errors[0]
        if not has_died:
            task.result()
        return has_died

    def write(self):
        """Called before each change to the disk."""
        self.pause()
        self.writes += 1
        self.is_dead |= self.writes == self._dies_at_write
        self.check_alive()

    def check_alive(self):
        if self.is_dead:
            raise Killed

    def pause(self):
        """On a thread, let the others and the loop run for a while."""
        self.check_alive()
        if getcurrent() is not self.main:
            self.wake_later(getcurrent())
            self.main.switch()
            self.check_alive()

    def wake_later(self, thread):
        self._paused[turn := next(self._turns)] = thread
        self.call_later(self.delay(), self._wake, turn)

    @contextmanager
    def threads(self):
        """As `process.threads`, whose end blocks the loop until every job is done."""
        try:
            yield Executors(_Threads(self, 1), _Threads(self, 1), _Threads(self, 4))
        finally:
            self._join()

    def _waits(self):
        return [" > ".join(_calls(task.get_coro())) for task in self._tasks if not task.done()]

    def _wake(self, turn):
        if (thread := self._paused.pop(turn, None)) is not None:
            thread.switch()

    def _join(self):
        for _ in range(_STEPS_MAX):
            if not self._paused:
                return
            self._wake(next(iter(self._paused)))
        raise AssertionError("a thread never ends")

    def _step(self):
        self.steps += 1
        self.now += _STEP_SECONDS
        timers = self._scheduled
        while not self._ready or (timers and timers[0].when() <= self.now):
            assert timers, "nothing is left to happen"
            if not (timer := heapq.heappop(timers)).cancelled():
                self.now = max(self.now, timer.when())
                self._ready.append(timer)
        if not (handle := self._ready.popleft()).cancelled():
            handle._run()

    def _bury(self):
        self.is_dead = True
        while left := [task for task in self._tasks if not task.done()]:
            for task in left:
                task.cancel()
            self._join()
            assert self._ready, f"it cannot be cancelled, in {self._waits()}"
            while self._ready:
                self._step()
        self._join()

    def _note_error(self, _, context):
        if not self.is_dead and isinstance(error := context.get("exception"), Exception) and "handle" in context:
            self._errors.append(error)


def _calls(coroutine):
    while frame := getattr(coroutine, "cr_frame", None):
        yield f"{frame.f_code.co_qualname}:{frame.f_lineno}"
        coroutine = coroutine.cr_await


class Lock:
    """For one that is held across a write. A real one would block every thread, since they are all one."""

    _is_held = False

    def __enter__(self):
        while self._is_held:
            asyncio.get_running_loop().pause()
        self._is_held = True

    def __exit__(self, *_):
        self._is_held = False


class _Job(Future):
    def __init__(self, scheduler):
        super().__init__()
        self._scheduler = scheduler

    def result(self, timeout=None):
        while not self.done():
            self._scheduler.pause()
        return super().result()


class _Threads(Executor):
    def __init__(self, scheduler, size):
        self._scheduler, self._idle, self._queue = scheduler, size, deque()

    def submit(self, work, /, *arguments):
        self._queue.append((job := _Job(self._scheduler), partial(work, *arguments)))
        self._dispatch()
        return job

    def _dispatch(self):
        if self._idle and self._queue:
            self._idle -= 1
            self._scheduler.wake_later(greenlet(partial(self._work, *self._queue.popleft()), self._scheduler.main))

    def _work(self, job, work):
        if job.set_running_or_notify_cancel():
            try:
                self._scheduler.check_alive()
                result = work()
                self._scheduler.pause()
            except BaseException as error:
                job.set_exception(error)
            else:
                job.set_result(result)
        self._idle += 1
        self._dispatch()
