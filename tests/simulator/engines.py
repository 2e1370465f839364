"""Compiles each engine once for all seeds, and hands it to a new process with its memory as it was when new."""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from postline.views.engine import Engine

_CAPACITY = 32
_compile = Engine.__init__
_spare = defaultdict(list)


class _Compiled:
    def __init__(self, program, options):
        _compile(engine := object.__new__(Engine), program, **options, capacity=_CAPACITY, seed=1)
        self.attributes, self._arena = dict(vars(engine)), engine._pass.waits.arena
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

    def borrow(engine, program, *, cold_memory=None, **options):
        spare = _spare[program.fingerprint, repr(options)]
        compiled = spare.pop() if spare else _Compiled(program, options)
        compiled.reset()
        lent.append((spare, compiled))
        vars(engine).update(compiled.attributes)

    try:
        with patch.object(Engine, "__init__", borrow):
            yield
    finally:
        for spare, compiled in lent:
            spare.append(compiled)
