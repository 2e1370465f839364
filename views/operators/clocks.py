"""Clocks, which only events and logged ticks move."""

from postline.views.events import Time
from postline.views.functions.comparison import micros
from postline.views.runtime.buffer import Arena
from postline.views.runtime.datum import Datum
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.staging import Bool, Cell, Int, select, when

NO_TIME = -END_OF_TIME
AHEAD_US_MAX = 60_000_000  # A time further ahead of the wall clock is taken for a mistake.


def time_of(moment: Datum, otherwise: Int | int = NO_TIME) -> Int:
    return select(moment.null, Int.of(otherwise), micros(moment))


class Clocks:
    def __init__(self, arena: Arena, now: Cell) -> None:
        self.arena = arena
        self.now, self.bound = now, arena.cell()
        self.record_time = arena.cell()  # That of the record whose round is under way, or NO_TIME.
        self.all: dict[str, Clock] = {}

    def add(self, name: str, *, is_timed: bool) -> "Clock":
        self.all[name] = Clock(self, is_timed)
        return self.all[name]

    def start_pass(self, time: Time) -> None:
        self.now.held, self.bound.held = time.now, END_OF_TIME if time.bound is None else time.bound
        for clock in self.all.values():
            clock.start_pass(time)


class Clock:
    """One that is timed shows the latest time posted, within the bound. Any other shows the time of arrival."""

    def __init__(self, clocks: Clocks, is_timed: bool) -> None:
        self._clocks, self.is_timed = clocks, is_timed
        self.reading, self._latest = clocks.arena.cell(NO_TIME), clocks.arena.cell(NO_TIME)
        self._moved_at = clocks.arena.cell()
        self.writes = clocks.arena.cell()  # Numbers the rows written, to order those of one time.

    @property
    def cells(self) -> dict[str, Cell]:
        return {"reading": self.reading, "latest": self._latest, "moved_at": self._moved_at, "writes": self.writes}

    @property
    def withheld(self) -> int | None:
        """The latest time posted, if a bound keeps the clock from it."""
        return self._latest.held if self._latest.held > self.reading.held else None

    def start_pass(self, time: Time) -> None:
        reading = self.reading.held
        if self.is_timed and reading != NO_TIME:
            reading += max(0, min(time.elapsed, time.now - self._moved_at.held))
        known = min(self._latest.held, self._clocks.bound.held) if self.is_timed else time.now
        if known > reading:
            reading, self._moved_at.held = known, time.now
        self.reading.held = reading

    def believes(self, time: Int) -> Bool:
        return time <= self._clocks.now.value + AHEAD_US_MAX

    def see(self, time: Int) -> None:
        if self.is_timed:
            with when((time > self._latest.value) & self.believes(time)):
                self._latest.value = time
                with when((known := time.min(self._clocks.bound.value)) > self.reading.value):
                    self.reading.value, self._moved_at.value = known, self._clocks.now.value

    def stamp(self, time: Int) -> Int:
        """The time by which a row's age is measured."""
        present = select(self.reading.value == NO_TIME, self._clocks.now.value, self.reading.value)
        return select(time == NO_TIME, present, time) if self.is_timed else self.reading.value

    def next_write(self) -> Int:
        self.writes.value += 1
        return self.writes.value
