"""The epilogs of a job's nodes end in any order, and leave one report."""

import itertools
import runpy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from tests.install.test_epilog import EPILOG

epilog = SimpleNamespace(**runpy.run_path(str(EPILOG)))
STEP = {"incident_ids": ["a"], "progress": None}
OWN = {"id": "a", "severity": "critical", "gpus": [1], "blame": "job", "cause_code": "exception"}
OWN |= {"node": "n3", "code": "job_failed"}
ECHO = OWN | {"node": None, "cause_code": "nccl_error", "blame": "unknown"}


def part(node, *incidents, run="4711 on n[1-4]"):
    view = epilog.view_of([STEP], list(incidents))
    return f"==== Job {run}, as seen on node {node}, {view} ====\nreport of {node}\n"


def test_the_node_where_it_began_is_kept_whichever_comes_first():
    parts = [part("n1"), part("n2", ECHO), part("n3", OWN), part("n4", ECHO)]
    for order in itertools.permutations(parts):
        text = ""
        for one in order:
            text = epilog.with_part(text, one)
        assert text == parts[2]


def test_the_node_that_has_sruns_output_knows_more_than_the_one_that_saw_the_exit():
    read = part("n1", OWN | {"node": None, "gpus": []})
    exited = part("n3", OWN | {"cause_code": "ended_first", "blame": "unknown"})
    assert epilog.with_part(read, exited) == epilog.with_part(exited, read) == read


def test_a_second_cause_is_added_but_not_the_same_one_again():
    first, other = part("n1", OWN), part("n3", OWN | {"cause_code": "out_of_memory"})
    assert epilog.with_part(first, part("n2", OWN)) == first
    assert epilog.with_part(first, other) == first + other


def test_an_earlier_jobs_report_goes():
    assert epilog.with_part(part("n1", OWN, run="17 on n[1-2]"), part("n2")) == part("n2")


def test_many_nodes_at_once_leave_one_private_file(tmp_path):
    path = tmp_path / "job.out.gpuwhy.txt"
    parts = [part(f"n{n}", OWN if n == 9 else ECHO) for n in range(16)]
    with ThreadPoolExecutor(16) as nodes:
        list(nodes.map(lambda one: epilog.add_part(str(path), one), parts))
    assert list(tmp_path.iterdir()) == [path]
    assert (path.read_text(), path.stat().st_mode & 0o777) == (parts[9], 0o600)
