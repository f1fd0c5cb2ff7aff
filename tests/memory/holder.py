"""A process that takes memory as it is told to: a line of Python in, `ok` out."""

import mmap
import os
import sys

MIB, PAGE = 2**20, mmap.PAGESIZE
kept, forks = [], []


def take(mib):
    kept.append(bytearray(b"x") * (mib * MIB))


def touch(path, mib):
    """Reads so much of a file through a mapping."""
    with open(path, "rb") as file:
        kept.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    kept[-1][: mib * MIB : PAGE]


def share(mib):
    kept.append(mmap.mmap(-1, mib * MIB))
    kept[-1][::PAGE] = bytes(mib * MIB // PAGE)


def write(mib):
    """To so much of the first thing that it took, as reference counts do."""
    kept[0][: mib * MIB : PAGE] = bytes(mib * MIB // PAGE)


def fork(count):
    for _ in range(count):
        (orders, to_fork), (from_fork, answers) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(to_fork)
            forks.clear()
            obey(open(orders), open(answers, "w"))  # noqa: SIM115
            os._exit(0)
        forks.append((open(to_fork, "w"), open(from_fork)))  # noqa: SIM115


def each(order):
    for orders, answers in forks:
        print(order, file=orders, flush=True)
        answers.readline()


def obey(orders, answers):
    for order in orders:
        exec(order)
        print("ok", file=answers, flush=True)


obey(sys.stdin, sys.stdout)
