"""Every trial so far, as a JSON file that is written again after each, so that a race that is stopped loses nothing."""

import json
import statistics
from typing import NamedTuple

from benchmarks.peers.trials import Entry


class Spread(NamedTuple):
    median: float
    least: float
    most: float


def entry_of(trial):
    return Entry(*(trial[field] for field in Entry._fields))


class Results:
    def __init__(self, path):
        self._path, self._renewed = path, set()
        self.trials = json.loads(path.read_text()) if path.exists() else []

    def has(self, entry, run):
        return any(trial["run"] == run and "fault" not in trial for trial in self.of(entry))

    def add(self, entry, run, figures, resume=False):
        """Unless it resumes, a race's first trial of a contender, in a mode and workload, outdates all earlier ones."""
        if not resume and (kind := entry[:3]) not in self._renewed:
            self._renewed.add(kind)
            self.trials = [trial for trial in self.trials if entry_of(trial)[:3] != kind]
        self.trials = [trial for trial in self.trials if (entry_of(trial), trial["run"]) != (entry, run)]
        self.trials.append(entry._asdict() | {"run": run} | figures)
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(self.trials, indent=1))
        draft.replace(self._path)

    def entries(self, **wanted):
        return list(dict.fromkeys(entry_of(trial) for trial in self.trials if wanted.items() <= trial.items()))

    def entry(self, **wanted):
        """The latest that matches, or None."""
        return next(reversed(self.entries(**wanted)), None)

    def of(self, entry):
        return [trial for trial in self.trials if entry_of(trial) == entry]

    def any_has(self, entry, field):
        return any(field in trial for trial in self.of(entry))

    def spread(self, entry, figure):
        """None unless every run has the figure: an entry that was wrong once is not known to be right."""
        values = [trial.get(figure) for trial in self.of(entry)]
        return Spread(statistics.median(values), min(values), max(values)) if values and None not in values else None

    def median(self, entry, figure):
        return spread.median if (spread := self.spread(entry, figure)) else None

    def ratio(self, entry, other, figure):
        ours, theirs = self.median(entry, figure), self.median(other, figure)
        return ours / theirs if ours and theirs else None

    def quickest(self, contenders):
        """Of these contenders' commit intervals, the entry with the least p99. None if there is none."""
        entries = [entry for entry in self.entries(mode="latency") if entry.contender in contenders]
        timed = [entry for entry in entries if self.median(entry, "p99_ms")]
        return min(timed, key=lambda entry: self.median(entry, "p99_ms"), default=None)
