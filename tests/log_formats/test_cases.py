"""Every log case, as it is and as launchers, runtimes and editors would leave it."""

import json
import random

import pytest

from tests.log_formats.support import EXPECTED, assert_reads_as, case, new_parser, parse

UNFRAMED = [name for name in EXPECTED if name not in ("hvd_028_docker_json", "pt_wrap_cri_partial")]


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name):
    assert_reads_as(name, parse(case(name)))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.rstrip("\n").encode(),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "utf-16-be", "utf-32", "unterminated", "pasted"],
)
def test_any_way_of_saving_gives_the_same_events(save):
    for name in EXPECTED:
        assert parse(save(case(name).decode())) == parse(case(name)), name


def prefixed(template):
    def wrap(text):
        lines = text.splitlines()
        return "".join(f"{template.format(n % 60)}{line}\n" for n, line in enumerate(lines))

    return wrap


def docker(text, size=10**6):
    pieces = [
        line[start : start + size]
        for line in text.splitlines(keepends=True)
        for start in range(0, len(line), size)
    ]
    records = (
        json.dumps({"log": piece, "stream": "stderr", "time": ""}, separators=(",", ":"))
        for piece in pieces
    )
    return "\n".join(records).replace("<", "\\u003c").replace(">", "\\u003e") + "\n"


def cri(text, size=10**6):
    head, records = "2025-03-04T09:00:12.771902114Z", []
    for line in text.removesuffix("\n").split("\n"):
        *pieces, last = [line[start : start + size] for start in range(0, len(line) or 1, size)]
        records += [f"{head} stderr P {piece}\n{head} stdout F loss 1.9\n" for piece in pieces]
        records.append(f"{head} stderr F {last}\n")
    return "".join(records)


WRAPPERS = {
    "srun": prefixed(" 3: "),
    "pdsh": prefixed("10.40.0.17: "),
    "tee": prefixed("[default3]:"),
    "kubectl": prefixed("[pod/job-0/main] 2025-03-04T09:00:{:02}.771902114Z "),
    "syslog": prefixed("Mar  4 09:00:{:02} birch python[412]: "),
    "ray": prefixed("\x1b[36m(RayTrainWorker pid=7712)\x1b[0m "),
    "compose": prefixed("\x1b[33mtrainer-1  | \x1b[0m"),
    "colour": lambda text: "".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in text.splitlines()),
    "bar": lambda text: "\r 9%|█  | 9/100\r10%|█  | 10/100 [00:05<00:45, 2.03it/s]" + text,
    "journal-json": lambda text: "".join(
        json.dumps({"PRIORITY": "4", "MESSAGE": line}) + "\n" for line in text.splitlines()
    ),
    "docker": docker,
    "docker-pieces": lambda text: docker(text, 13),
    "cri": cri,
    "cri-pieces": lambda text: cri(text, 13),
    "stacked": lambda text: cri(prefixed("larch-01: ")(prefixed(" 0: ")(text)), 50),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_change_nothing(wrapper):
    for name in UNFRAMED:
        assert_reads_as(name, parse(WRAPPERS[wrapper](case(name).decode())))


@pytest.mark.parametrize("seed", range(20))
def test_nothing_depends_on_where_reads_split_the_bytes(seed):
    rng = random.Random(seed)
    parts = []
    for name in rng.sample(UNFRAMED, 6):
        text = rng.choice([str, *WRAPPERS.values()])(case(name).decode())
        parts.append(text.encode(rng.choice(["utf-8", "utf-8", "utf-16"])))
        parts.append(rng.choice([b"step 1\r\n" * 3000, b"x" * 70000, rng.randbytes(200), b""]))
    data = b"".join(parts)
    whole, pieces = new_parser(), new_parser()
    cuts = rng.sample(range(len(data)), min(len(data), rng.choice([3, 100, 3000])))
    assert parse(data, cuts, pieces) == parse(data, (), whole)
    assert pieces.ordinary_bytes == whole.ordinary_bytes
    assert pieces.overlong_lines == whole.overlong_lines


def test_one_byte_at_a_time():
    for name in EXPECTED:
        data = case(name)
        assert parse(data, range(len(data))) == parse(data), name
