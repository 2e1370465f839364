"""Machine code that was compiled before, in the user's cache folder. Without one, each start only takes longer."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from crc32c import crc32c

from postline.views.staging import keep_code_in

BYTES_MAX = 64 << 20
_CHECKSUM_BYTES = 4


def use_code_cache() -> None:
    with suppress(OSError, RuntimeError):  # The latter is for a user with no home.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "postline" / "code"
        if folder.is_absolute():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            keep_code_in(CodeCache(folder))


class CodeCache:
    """Any number of processes may share a folder. Code is run, so a file that another user could write is not used."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._is_pruned = folder, False

    def get(self, digest: str) -> bytes | None:
        with suppress(OSError), (self._folder / digest).open("rb") as file:
            found = os.fstat(file.fileno())
            if found.st_uid == os.geteuid() and not found.st_mode & 0o022:
                checksum, code = file.read(_CHECKSUM_BYTES), file.read()
                if checksum == _checksum(digest, code):
                    with suppress(OSError):
                        os.utime(file.fileno())
                    return code
        return None

    def put(self, digest: str, code: bytes) -> None:
        with suppress(OSError):
            if not self._is_pruned:
                self._is_pruned = True
                self._prune()
            with NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(_checksum(digest, code) + code)
            Path(file.name).replace(self._folder / digest)

    def _prune(self) -> None:
        """Those that were used longest ago go first."""
        room = BYTES_MAX
        for path, found in sorted(
            ((path, path.stat()) for path in self._folder.iterdir()), key=lambda each: -each[1].st_mtime
        ):
            if (room := room - found.st_size) < 0:
                path.unlink(missing_ok=True)


def _checksum(digest: str, code: bytes) -> bytes:
    return crc32c(code, crc32c(digest.encode())).to_bytes(_CHECKSUM_BYTES, "little")
