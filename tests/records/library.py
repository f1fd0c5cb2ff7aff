"""A small library with the symbols of libtorch_cpu.so, as private as they are there."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCE = b"""
#ifdef PADDING
static volatile char padding[PADDING] __attribute__((used));
#endif
static volatile long passes asm("_ZN5torch8autograd12_GLOBAL__N_113graph_task_idE");
static void *recorder asm("_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance")
    __attribute__((used));
void make_passes(int count) { passes += count; }
"""


@cache
def build(*flags):
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", f"{folder}/library"]
        subprocess.run(command, input=SOURCE, check=True)
        return Path(folder, "library").read_bytes()
