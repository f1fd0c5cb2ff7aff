"""Dead jobs' logs: each case, and the same culprit however the ranks' lines are mixed."""

import random
import textwrap
from dataclasses import replace

import pytest

from gpuwhy.collectors.log_formats.masking import MAX_MESSAGE, masked
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.model.events import Event
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame
from tests.fuzz.targets import failures
from tests.log_formats.failures import ANSWERS, assert_judged, failure_case, place, scanned
from tests.log_formats.support import new_parser, parse, watchdog
from tests.log_formats.test_cases import WRAPPERS


@pytest.mark.parametrize("name", ANSWERS)
def test_case(name):
    assert_judged(scanned(failure_case(name)), ANSWERS[name])


@pytest.mark.parametrize("wrapper", ["kubectl", "syslog", "compose", "colour", "docker", "cri"])
def test_wrappers_change_nothing(wrapper):
    for name in ANSWERS:
        if name.startswith(("real_", "ckpt_", "slurm_", "ok_retry", "vllm_", "tensorflow_g")):
            assert_judged(scanned(WRAPPERS[wrapper](failure_case(name))), ANSWERS[name])


def test_nothing_depends_on_where_reads_split_the_bytes():
    rng = random.Random(3)
    for name in ANSWERS:
        data = failure_case(name).encode()
        assert parse(data, rng.sample(range(len(data)), 20)) == parse(data), name
        assert parse(data.replace(b"\n", b"\r\n")) == parse(data), name


PREFIXES = [
    "[rank{rank}]: ",
    "{rank:3}: ",
    "[1,{rank}]<stderr>:",
    "[default{local}]:[rank{rank}]: ",
    "{node}: [rank{rank}]: ",
    "oak-{node}: [rank{rank}]: ",
    "(RayTrainWorker pid=77{rank}) [rank{rank}]: ",
]
TORCH = "/opt/venv/lib/python3.11/site-packages/torch"
TOP = [
    "Traceback (most recent call last):",
    '  File "/srv/train.py", line 9, in <module>',
    "    f()",
]
VICTIM = [
    *TOP,
    f'  File "{TORCH}/distributed/distributed_c10d.py", line 2811, in all_reduce',
    "    work.wait()",
    "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:40312",
]
RAISED = ['  File "/srv/data.py", line 47, in load', '    row["answer"]', "KeyError: 'answer'"]
CULPRITS = [
    [*TOP, *RAISED],
    [
        TOP[0],
        *RAISED,
        "",
        "During handling of the above exception, another exception occurred:",
        "",
        *TOP,
        "RuntimeError: the step failed",
    ],
    [
        *TOP,
        "KeyError: Caught KeyError in DataLoader worker process 0.",
        f"Original {TOP[0]}",
        *RAISED,
    ],
]


def interleaved(rng, outputs):
    turns = [rank for rank, lines in outputs.items() for _ in lines]
    rng.shuffle(turns)
    remaining = {rank: iter(lines) for rank, lines in outputs.items()}
    return "".join(f"{next(remaining[rank])}\n" for rank in turns)


@pytest.mark.parametrize("seed", range(60))
def test_the_culprit_stays_the_same_however_ranks_are_mixed(seed):
    rng = random.Random(seed)
    world, prefix = rng.choice([2, 3, 8, 16, 120]), rng.choice(PREFIXES)
    culprit, outputs = rng.randrange(world), {}
    for rank in range(world):
        timeout = [watchdog(rank).strip().partition("]:")[2]]
        lines = rng.choice(CULPRITS if rank == culprit else [VICTIM, timeout, []])
        start = prefix.format(rank=rank, local=rank % 8, node=rank // 8)
        outputs[rank] = [start + line for line in ("step 40 loss 2.1", *lines)]
    (finding,) = scanned(interleaved(rng, outputs))
    assert (finding["code"], finding["ranks"]) == ("job_failed", [culprit])
    assert (place(finding), finding["blame"]) == ("data.py:47", "job")
    assert "KeyError: 'answer'" in finding["summary"]


def test_one_culprit_in_the_middle_of_more_victims_than_scan_keeps(monkeypatch):
    for name, size in (("BATCH", 50), ("KEPT_AT_EACH_END", 10), ("KEPT_DISTINCT", 20)):
        monkeypatch.setattr(f"gpuwhy.daemon.cli.commands.timeline.{name}", size)
    lines = (f"[rank{r}]: {x}\n" for r in range(300) for x in (CULPRITS[0] if r == 150 else VICTIM))
    assert [finding["ranks"] for finding in scanned("".join(lines))] == [[150]]


@pytest.mark.parametrize(
    "text",
    [
        "401 for token hf_QWERTYuiop",
        "login failed: password=QWERTY, user=ada",
        "bad config {'api_key': 'QWERTY uiop'}",
        "cannot reach postgres://ada:QWERTY@db:5432/runs",
        "403 for https://s3.example/ckpt?X-Amz-Signature=QWERTY&a=1",
        "Authorization: Bearer QWERTY",
        "cannot reach redis://:QWERTY/ui@op@db:6379/0",
        "AWS_SECRET_ACCESS_KEY=QWERTY/uiop",
        "Incorrect API key provided: sk-QWERTYuiop",
        "x " * 90 + "postgres://ada:QWERTY0123456789abcdef@db",
    ],
)
def test_secrets_are_masked(text):
    (finding,) = scanned("\n".join([*TOP, f"ValueError: {text}"]))
    assert "QWERTY" not in str(finding) and "***" in finding["summary"]


def test_ordinary_words_are_not_masked():
    for text in (
        "Expected input batch_size (4096) to match target batch_size (4094).",
        'Missing key(s) in state_dict: "model.layers.0.self_attn.q_proj.weight"',
        "max_tokens=4096 is over the tokenizer: Llama2's limit",
        "argument --api_key: expected one argument",
        "the following arguments are required: --token --password",
        "hf_hub_download() got an unexpected keyword argument 'use_auth_token'",
        "pass token=True, or set pad_token='<eos>'",
        "Invalid token: expected ')' after sort_key=None",
        "Basic authentication failed for https://hub.example/a/b@main?revision=7",
        "no snapshot 0123456789abcdef0123456789abcdef01234567",
        "No such file or directory: '/data/imagenet2012/train/n01440764/0001.jpg'",
    ):
        assert masked(text) == text


@pytest.mark.parametrize("name", ANSWERS)
def test_an_exceptions_message_is_only_in_the_private_text(name):
    parser = new_parser()
    events = parser.feed(failure_case(name).encode()) + parser.end()
    events = [replace(event, job_id="job", message="QWERTY") for event in events]
    events.append(Event("notice", "python", "log_ended", job_id="job"))
    for finding in Engine(Settings()).step(Snapshot(0.0, 0.0, events=tuple(events))).findings:
        assert "QWERTY" not in repr(replace(finding, private=None))
        assert "\\x02" not in repr(finding)
        if finding.cause == "exception":
            assert "QWERTY" in finding.in_full().summary


def test_a_message_is_cut_short_and_cannot_drive_the_terminal():
    shown = masked("\x1b]0;title\x07 " + "word " * 9000)
    assert len(shown) == MAX_MESSAGE and shown.isprintable()


def test_any_mixture_of_the_cases_lines_can_be_judged():
    rng = random.Random(5)
    lines = sorted({line for name in ANSWERS for line in failure_case(name).splitlines(True)})
    for _ in range(150):
        failures("".join(rng.sample(lines, rng.choice([2, 6, 30]))).encode())


@pytest.mark.parametrize("length", range(50, 78, 2))
def test_a_traceback_that_rich_has_wrapped(length):
    folder, message = "/" + "d" * length, "the batch " * 9 + "is empty"
    headings = (f"{folder}/train.py:212 in <module>", f"{folder}/data.py:19 in collate")
    rows = [row for one in headings for row in (*textwrap.wrap(one, 76), "", "❱ 19 │ main()", "")]
    box = "".join(f"│ {row:76} │\n" for row in rows)
    words = " \n".join(textwrap.wrap(f"ValueError: {message}", 79))
    *_, event = parse(f"╭─ Traceback (most recent call last) ─╮\n{box}╰─╯\n{words}\nDone\n")
    assert (event.fatal, event.message) == (True, message)
    assert event.location == Frame(f"{folder}/data.py", 19, "collate")
