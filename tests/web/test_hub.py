"""What each caller gets from the hub's routes, when the hub itself has been told everything."""

import json

import pytest

from gpuwhy.model.jobs import Holder, JobLabels
from tests.diagnosis.stacks import LOCK
from tests.diagnosis.test_job_failed import raised
from tests.fleet.kept import KeptCluster
from tests.fleet.test_verdict import blocked
from tests.jobs.scene import needs_root
from tests.web.site import basic, hashed
from tests.web.test_visibility import ADA, BOB, STRANGER, get

# A folder, a function, a log's text and its name, and a PID.
PRIVATE = {"/home/", "cached", "4471", "train.log", "1001"}
QUERIES = {
    "/api/v1/report": [
        "job=train&runs=9",
        "job=last",
        f"job=last&user={ADA}",
        "lists=false",
        "search=",
        "search=train+failed",
        "job=train@1800000000@node3",
        "job=train&against=last",
    ],
    "/api/v1/incidents": ["node=node3", "last=5"],
    "/api/v1/fleet": ["q=node3"],
}


def troubled(folder, **options):
    """Ada's job has died, and now hangs. Bob's notebook holds a GPU."""
    cluster = KeptCluster(folder, **options).end().run(0)
    cluster.launch().jobs_are(user=str(ADA)).run(1).scenes["node3"].say(*raised(5))
    cluster.end().run(11).launch().jobs_are(user=str(ADA)).run(2)
    cluster.leave_unused("node1", 2, "held", Holder("lab", str(BOB), "jupyter", JobLabels()))
    blocked(cluster, 5, stack=LOCK).run(3).output.close()
    return cluster


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return troubled(tmp_path_factory.mktemp("hub")).state


def everything(site, user, **headers):
    """From each route in the hub's table, so that a new one is not missed."""
    paths = [route.path for route in site.outputs[0].table if "{" not in route.path]
    paths += [f"{path}?{query}" for path, queries in QUERIES.items() for query in queries]
    answers = [get(site.port, user, path, **headers) for path in paths]
    assert {status for status, _ in answers} <= {200, 401, 403, 404}
    return " ".join(body for _, body in answers)


def private(text):
    numbers = (f"{before}{word}{after}" for word in PRIVATE for before in " [:," for after in " ],")
    found = {word for word in PRIVATE if not word.isdigit() and word in text}
    return found | {word[1:-1] for word in numbers if word in text}


@needs_root
def test_the_owner_and_root_see_all_of_a_job_and_others_what_the_metrics_hold(serve, state):
    site = serve(state)
    assert private(everything(site, 0)) == private(everything(site, ADA)) == PRIVATE
    elsewhere = everything(site, 0, Host="elsewhere.example")
    for text in (everything(site, BOB), everything(site, STRANGER), elsewhere):
        assert private(text) == set() and "data.py" in text
    assert get(site.port, ADA, "/api/v1/recording")[0] == 403
    page = json.loads(get(site.port, STRANGER, "/api/v1/fleet")[1])
    (hang,) = (one for one in page["findings"] if one["code"] == "collective_hang")
    assert (hang["node"], hang["ranks"], hang["hidden"]) == ("node3", [5], True)


@needs_root
def test_a_guarded_hub_tells_a_local_user_nothing_at_all_of_another(serve, state):
    site = serve(state, basic_auth_users={"ann": hashed("word")})
    own = everything(site, BOB, Authorization="Local-User")
    assert '"job_id":"lab"' in own and private(own) == set()
    assert str(ADA) not in own and "train" not in own and "physics" not in own
    own = everything(site, ADA, Authorization="Local-User")
    assert private(own) == PRIVATE and str(BOB) not in own and '"lab"' not in own
    assert private(everything(site, STRANGER, **basic("ann", "word"))) == PRIVATE


def test_a_hub_without_credentials_says_why_even_root_sees_no_stack(serve, tmp_path):
    site = serve(troubled(tmp_path, public=True).state)
    for path in ("/api/v1/fleet", "/api/v1/status", "/api/v1/report?job=train"):
        answer = site.json(path)
        assert "has no credentials" in answer["hidden"] and private(json.dumps(answer)) == set()


def test_the_hub_and_an_agent_each_have_their_own_page_and_route(serve, state, site):
    hub = serve(state)
    assert b"fleet.css" in hub.get("/").body and b"fleet.css" not in site.get("/").body
    assert (hub.get("/api/v1/node").status, site.get("/api/v1/fleet").status) == (404, 404)
    assert hub.json("/api/v1/fleet?q=NODE2")["counts"]["matching_jobs"] == 1
    assert hub.json("/api/v1/fleet?q=node9")["jobs"] == []
