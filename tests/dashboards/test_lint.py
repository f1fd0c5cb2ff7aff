"""What can be checked in the files alone, without the SDK or a server."""

import json
import re
from itertools import product
from pathlib import Path

import pytest
import yaml

from gpuwhy.daemon.outputs.metrics.catalogue import GROUPS
from gpuwhy.daemon.outputs.metrics.hub import HUB
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, findings_with
from gpuwhy.diagnosis.job.advice import CHANGES
from gpuwhy.model.findings import RANK_STATES
from gpuwhy.model.gpus import THROTTLE_REASONS
from tests.dashboards.boards import BOARDS, ROOT, RULES, expressions, overrides, panels, words
from tests.dashboards.history import recording_rules
from tests.rig.servers import run_tool

METRICS = {m.full_name: (*g.identity, *m.labels) for g in GROUPS for m in g.metrics}
METRICS |= {metric.full_name: metric.labels for metric in HUB}
RECORDED = {
    rule["record"]: rule["expr"]
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
}
ANY_RULE = {rule["record"] for rule, _ in recording_rules()}
AWAITED = "instance_code:gpuwhy_finding_awaited:info"
SELECTOR = re.compile(r"([\w:]*gpuwhy_[\w:]+)(?:\{([^}]*)\})?")
PLACEHOLDER = re.compile(r" (PID|GPU|WATTS)\b")
BUILT_IN = {"__range", "__interval", "__rate_interval", "__value", "__data", "__url_time_range"}


@pytest.fixture(params=BOARDS)
def board(request):
    return BOARDS[request.param]


def placed(board):
    """Its rows and panels, as when every row is open."""
    return [part for one in board["panels"] for part in (one, *one.get("panels", ()))]


def titled(board, title):
    (panel,) = (one for one in panels(board) if one["title"] == title)
    return panel


def selectors(*texts):
    return [match for text in texts for match in SELECTOR.findall(text)]


def test_ids_titles_and_ref_ids_are_unique(board):
    ids = [panel["id"] for panel in placed(board)]
    assert sorted(ids) == list(range(1, len(ids) + 1))
    titles = [panel["title"] for panel in panels(board)]
    assert len(set(titles)) == len(titles)
    for panel in panels(board):
        ref_ids = [target["refId"] for target in panel["targets"]]
        assert ref_ids and len(set(ref_ids)) == len(ref_ids), panel["title"]


def test_panels_tile_the_grid_without_overlaps_or_holes(board):
    cells = [
        cell
        for at in (panel["gridPos"] for panel in placed(board))
        for cell in product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert sorted(cells) == list(product(range(24), range(max(y for _, y in cells) + 1)))


def test_the_verdict_leads_and_the_detail_is_collapsed(board):
    assert [p["title"] for p in board["panels"][:3]] == ["Verdict", "Where", "What to do"]
    rows = [one for one in board["panels"] if one["type"] == "row"]
    assert rows and all(row["collapsed"] and row["panels"] for row in rows)


def test_who_is_waited_for_is_on_a_laptops_first_screen():
    at = titled(BOARDS["job"], "Who is waited for")["gridPos"]
    assert (at["y"] + at["h"]) * 38 < 650  # pixels


def test_a_dashboard_fits_the_annotation_that_kubectl_apply_keeps(board):
    as_the_chart_has_it = json.dumps(json.dumps(board, separators=(",", ":")))
    assert len(as_the_chart_has_it) < 2**18 - 2000


def test_every_panel_is_stock_has_a_unit_and_says_how_to_read_it(board):
    for panel in panels(board):
        defaults = panel["fieldConfig"]["defaults"]
        assert panel["type"] in {"stat", "table", "timeseries", "state-timeline"}
        assert defaults["unit"], panel["title"]
        assert len(panel["description"].split()) >= 5, panel["title"]
        # Grafana draws a number given here in place of every gap.
        assert defaults["noValue"][0].isalpha(), panel["title"]


def test_timelines_use_their_mappings_and_keep_gaps(board):
    for panel in panels(board):
        defaults = panel["fieldConfig"]["defaults"]
        if panel["type"] == "state-timeline":
            assert defaults["color"]["mode"] != "thresholds"
            assert all(look["color"] for look in defaults["mappings"][0]["options"].values())
        if panel["type"] in ("state-timeline", "timeseries"):
            assert defaults["custom"]["spanNulls"] is False


def test_everything_uses_the_data_source_variable(board):
    source, *variables = board["templating"]["list"]
    assert (source["name"], source["type"], source["query"]) == (
        "datasource",
        "datasource",
        "prometheus",
    )
    targets = [target for panel in panels(board) for target in panel["targets"]]
    for user in (*panels(board), *targets, *variables, *board["annotations"]["list"]):
        assert user["datasource"] == {"type": "prometheus", "uid": "${datasource}"}


def test_every_variable_is_defined(board):
    defined = {variable["name"] for variable in board["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z_]\w*)", json.dumps(board))) - BUILT_IN - {"__all"} == defined


def test_dashboards_link_to_each_other_in_plain_sight(board):
    (link,) = board["links"]
    assert link["type"] == "dashboards" and link["keepTime"] and link["includeVars"]
    assert all(other["tags"] == link["tags"] for other in BOARDS.values())
    assert "placement" not in link
    assert board["schemaVersion"] == 38


def test_selectors_name_real_metrics_and_labels_and_no_scrape_job():
    texts = [*RECORDED.values(), *(e for board in BOARDS.values() for e in expressions(board))]
    assert not re.search(r"\bjob\s*[=!]", " ".join(texts))
    for name, matchers in selectors(*texts):
        if name not in ANY_RULE:
            known = {"cluster", "instance", *METRICS[name]}
            assert set(re.findall(r"(\w+)[=!]", matchers)) <= known, name


def test_the_fleet_reads_every_rule_and_no_series_per_gpu():
    names = {name for name, _ in selectors(*expressions(BOARDS["fleet"]))}
    # Users' own panels may read the time under a finding, lost or not.
    released = {f"{by}:gpuwhy_finding_gpu_seconds:rate3m" for by in ("code", "instance_code")}
    assert names == {
        *(RECORDED.keys() - released - {AWAITED}),
        *(f"gpuwhy_job_{n}" for n in ("owner_info", "running", "stalled", "ranks")),
        *(f"gpuwhy_job_{n}" for n in ("step", "step_seconds", "loss")),
        *(f"gpuwhy_{n}" for n in ("build_info", "collector_up", "hub_info", "hub_agents")),
        # These have series only while something is wrong.
        *("gpuwhy_finding_active", "gpuwhy_rank_waiting"),
    }


@pytest.mark.parametrize("name", ["node", "job"])
def test_no_panel_of_one_node_or_job_reads_the_whole_fleet(name):
    """But for what is wrong in it, and for its hubs."""
    few = re.compile(r"_shown:|_silent:|^cluster:|_hub_|^gpuwhy_collector_up")
    for panel in panels(BOARDS[name]):
        for metric, matchers in selectors(*(target["expr"] for target in panel["targets"])):
            assert few.search(metric) or re.search(r"\$(instance|nodes|job_id)", matchers), metric


def test_every_finding_and_cause_is_put_in_words(board):
    table, advice = (overrides(titled(board, t)) for t in ("What is wrong now", "What to do"))
    assert words(table["Finding"]) == {code: kind.title for code, kind in FINDINGS.items()}
    assert words(advice["Likely cause"]) == {code: c.explanation for code, c in CAUSES.items()}
    assert words(advice["Next step"]).keys() == CAUSES.keys()
    whose = words(table["Whose problem"])
    pairs = {(cause.blame, whose[code]) for code, cause in CAUSES.items()}
    assert len(pairs) == len(dict(pairs)) == len(set(whose.values()))
    for code, text in words(advice["Next step"]).items():
        remedy = CAUSES[code].remedy
        unfilled = [c for c in re.findall("`.*?`", remedy) if PLACEHOLDER.search(c)]
        assert (text == remedy) == (not unfilled), code
        commands = re.findall("`.*?`", text)
        # Cut short, a command would act on every GPU.
        assert all(c in remedy or c == "`sudo gpuwhy stacks`" for c in commands), code
        assert not any(PLACEHOLDER.search(command) for command in commands), code


def test_every_cause_that_a_profile_can_have_is_put_in_words():
    card = overrides(titled(BOARDS["job"], "Most worth changing"))
    source = "".join(file.read_text() for file in (ROOT / "diagnosis").rglob("*.py"))
    worded_in_place = re.findall(r'\bAdvice\(\s*"(\w+)"', source)
    causes = {*CHANGES, *FINDINGS["communication_bound"].causes, *worded_in_place}
    for column in ("Cause", "What to try"):
        assert words(card[column]).keys() == causes


def test_panels_speak_in_plain_words(board):
    for panel in panels(board):
        text = json.dumps([panel["title"], panel["description"], panel["fieldConfig"]["defaults"]])
        assert not re.search(r"\bwindows?\b|in view", text, re.IGNORECASE), panel["title"]


@pytest.mark.parametrize(
    ("name", "label", "values"),
    [("node", "reason", THROTTLE_REASONS), ("job", "state", RANK_STATES)],
)
def test_timelines_know_every_state(name, label, values):
    asked = re.findall(rf'\b{label}="(\w+)"', " ".join(expressions(BOARDS[name])))
    assert set(asked) - {"unread"} == set(values)  # that one is an agent's, as the hub sees it


def test_provisioning_files():
    folder = ROOT / "deploy/grafana/provisioning"
    (source,) = yaml.safe_load((folder / "datasources/gpuwhy.yaml").read_text())["datasources"]
    (provider,) = yaml.safe_load((folder / "dashboards/gpuwhy.yaml").read_text())["providers"]
    assert (source["type"], source["url"]) == ("prometheus", "http://prometheus:9090")
    assert provider["options"]["path"] == "/var/lib/grafana/dashboards/gpuwhy"


def test_waiting_is_charged_to_whatever_stops_a_job():
    assert f'"{"|".join(sorted(findings_with("stops_steps")))}"' in RECORDED[AWAITED]


def test_recording_rules():
    run_tool("promtool", "check", "rules", "--lint-fatal", RULES)
    run_tool("promtool", "test", "rules", Path(__file__).with_name("recording.test.yml"))
