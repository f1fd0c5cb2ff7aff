"""Lines from this interpreter's own code objects. `make test-records` tries the other Pythons."""

import ctypes
import os
import random
import struct

import pytest

from gpuwhy.collectors.torch.locations import Locations
from gpuwhy.collectors.torch.memory import Memory
from gpuwhy.model.stacks import Frame


@pytest.fixture
def locate():
    def locate(*frames):
        data = b"".join(struct.pack("Qi4x", id(code), offset) for code, offset in frames)
        vector = ctypes.create_string_buffer(data)
        begin = ctypes.addressof(vector)
        traceback = (ctypes.c_uint64 * 3)(0, begin, begin + len(data))
        return Locations(Memory.of(descriptor)).of(ctypes.addressof(traceback))

    descriptor = os.open("/proc/self/mem", os.O_RDONLY)
    yield locate
    os.close(descriptor)


def test_every_instruction_has_the_line_that_python_gives_it(locate):
    chance = random.Random(0)
    statements = ["a = f(\n b,\n\n c)", "for a in b:\n c()", "\n" * 300, f"{'a' * 200} + b", "f()"]
    code = compile("\n".join(chance.choices(statements, k=40)), "/home/ada/train.py", "exec")
    lines = [(at, line) for start, end, line in code.co_lines() for at in (start, end - 2) if line]
    assert len(lines) > 50
    assert [(at, locate((code, at)).line) for at, _ in lines] == lines


@pytest.mark.parametrize("file", ["/a/train.py", "/é/train.py", "/训练.py", "/🚀.py"])
def test_the_deepest_frame_of_the_users_own_is_given(locate, file):
    library = compile("f()", "/venv/site-packages/torch/distributed/c10d.py", "exec")
    own, caller = compile("\nf()", file, "exec"), compile("f()", "/a/main.py", "exec")
    assert locate((library, 4), (own, 4), (caller, 4)) == Frame(file, 2, "<module>")
    assert locate((library, 4)) is None


def test_a_name_cannot_drive_a_terminal(locate):
    assert locate((compile("f()", "\x1b[2J" * 999, "exec"), 4)).file.isprintable()


@pytest.mark.parametrize("thing", [b"x" * 200, "x" * 200, list(range(50))])
def test_what_is_no_code_has_no_location(locate, thing):
    assert locate((thing, 0)) is None
