"""Compiled code is used again only if it is whole, the user's own, and made from the very same text."""

import os

import pytest

from postline.daemon import code_cache
from postline.daemon.code_cache import CodeCache, use_code_cache
from postline.views.staging import Int, Kernel, keep_code_in, machine_code, shared


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The texts that LLVM has been given."""
    texts, compile_text = [], machine_code._object_file
    monkeypatch.setattr(
        machine_code, "_object_file", lambda text, *rest: texts.append(text) or compile_text(text, *rest)
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    use_code_cache()
    return texts


def times(factor):
    """A new kernel, which calls a new function of another module."""

    @shared
    def multiply(number):
        return number * Int.of(factor)

    return Kernel(lambda arguments: multiply(arguments.integer()) + 1)


def test_the_same_code_is_compiled_once_and_other_code_of_that_name_is_not_taken_for_it(compiled):
    assert [times(factor)(5) for factor in (2, 3, 2, 3)] == [11, 16, 11, 16]
    assert len(compiled) == 4


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o622),
    ],
)
def test_a_file_that_is_damaged_or_that_others_can_write_is_not_run(compiled, tmp_path, spoil):
    assert times(7)(1) == 8
    for path in (tmp_path / "postline/code").iterdir():
        assert path.stat().st_mode & 0o077 == 0
        spoil(path)
    assert (times(7)(1), len(compiled)) == (8, 4)


def test_it_does_without_a_folder_that_it_cannot_make(compiled, tmp_path, monkeypatch):
    keep_code_in(None)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    use_code_cache()
    assert (times(9)(1), times(9)(1), len(compiled)) == (10, 10, 4)


def test_what_was_used_longest_ago_makes_room(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "BYTES_MAX", 250)
    for age, name in enumerate("abc"):
        CodeCache(tmp_path).put(name, bytes(96))
        os.utime(tmp_path / name, (age, age))
    assert CodeCache(tmp_path).get("a") == bytes(96)
    CodeCache(tmp_path).put("d", b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c", "d"]
