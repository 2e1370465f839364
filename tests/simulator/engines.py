"""Compiles each program and engine once for all seeds. A new process gets an engine with its memory as it was new."""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from postline.views.engine import Engine
from postline.views.sql.versions import Version

_CAPACITY = 32
_compile = Engine.__init__
_spare = defaultdict(list)
_remembered = {}


def _once_a_text(function):
    def remembering(version):
        if (key := (function, *version._sources.items())) not in _remembered:
            _remembered[key] = function(version)
        return _remembered[key]

    return remembering


_PROGRAMS = {"compile": _once_a_text(Version.compile), "words": property(_once_a_text(Version.words.func))}


class _Compiled:
    def __init__(self, program, options):
        _compile(engine := object.__new__(Engine), program, **options, capacity=_CAPACITY, seed=1)
        self.attributes, self._arena = dict(vars(engine)), engine.dataflow.arena
        self._words = self._arena.cells.words[:]
        self._contents = [buffer.view().to_pybytes() for buffer in self._arena.buffers]

    def reset(self):
        self._arena.cells.words[: len(self._words)] = self._words
        for buffer, content in zip(self._arena.buffers, self._contents, strict=True):
            buffer.replace(len(content))
            if content.count(0) != len(content):
                buffer.memory[: len(content)] = content


@contextmanager
def reused_engines():
    """For the length of one process."""
    lent = []

    def borrow(engine, program, *, cold_memory=None, seed=None, keeps_parked=(), **options):
        """Every program here can park, so `keeps_parked` changes nothing."""
        spare = _spare[repr(program.elements), repr(options)]  # Mixtures of versions share a fingerprint.
        compiled = spare.pop() if spare else _Compiled(program, options)
        compiled.reset()
        lent.append((spare, compiled))
        vars(engine).update(compiled.attributes)

    try:
        with patch.object(Engine, "__init__", borrow), patch.multiple(Version, **_PROGRAMS):
            yield
    finally:
        for spare, compiled in lent:
            spare.append(compiled)
