import errno
import fcntl
import os
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postline.daemon.storage.uncached import UncachedWriter

SIZES = st.sampled_from([0, 1, 4095, 4096, 4097, 300_000, 2 << 20, (2 << 20) + 1]) | st.integers(0, 9000)


@given(st.lists(st.lists(SIZES, max_size=3), min_size=1, max_size=3), st.sampled_from(["takes", "refuses", "is short"]))
def test_a_file_holds_just_what_was_written_however_it_falls_on_blocks(tmp_path_factory, writes, disk):
    path, writer, content, write = tmp_path_factory.getbasetemp() / "uncached", UncachedWriter(), b"", os.writev

    def writev(descriptor, buffers):
        is_direct = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT
        if is_direct and disk == "refuses":
            raise OSError(errno.EINVAL, "Invalid argument")
        return write(descriptor, [buffers[0][:8192]] if is_direct and disk == "is short" else buffers)

    path.unlink(missing_ok=True)
    with path.open("ab") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "writev", writev)
        for sizes in writes:
            buffers = [Random(size).randbytes(size) for size in sizes]
            writer.write(file.fileno(), len(content), buffers)
            content += b"".join(buffers)
    assert path.read_bytes() == content
