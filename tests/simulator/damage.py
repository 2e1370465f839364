"""Damage to one file while the daemon is down. It must be recovered from, or named, and then it is put back."""

_NEVER_READ = ".damaged", ".unfinished", ".token"


class Damage:
    def __init__(self, disk, random, *, spares_tail):
        """Until a start has vouched for the log's last write, damage to it cannot be told from a torn tail."""
        disk.settle()
        paths = sorted(path for path in disk.root.rglob("*") if path.is_file() and path.suffix not in _NEVER_READ)
        if spares_tail:
            paths.remove(max(path for path in paths if path.suffix == ".log"))
        kind = random.choice(sorted({path.parent for path in paths}))
        self._disk, self.path = disk, random.choice([path for path in paths if path.parent == kind])
        self._sound = content = self.path.read_bytes()
        self._at = at = random.randrange(len(content) or 1)
        flipped = bytes(byte ^ 1 << random.randrange(8) for byte in content[at : at + 1])
        self._damaged = random.choice(
            [
                content[:at] + flipped + content[at + 1 :],
                content[:at] + flipped + content[at + 1 :],
                content[:at] + bytes(len(content[at : at + 512])) + content[at + 512 :],
                content[:at],
                None,
            ]
        )
        disk.overwrite(self.path, self._damaged)

    def __str__(self):
        how = "removed" if self._damaged is None else f"damaged at byte {self._at} of {len(self._sound)}"
        return f"{self.path.relative_to(self._disk.root)} is {how}"

    def is_named_in(self, message):
        """Of a file that is gone, only its folder may be known."""
        return str(self.path.parent if self._damaged is None else self.path) in message

    def repair(self):
        now = self.path.read_bytes() if self.path.exists() else None
        if self.path.suffix != ".ids":  # Those are made again from the log.
            self._disk.overwrite(self.path, self._sound + (now or b"")[len(self._sound) :])
