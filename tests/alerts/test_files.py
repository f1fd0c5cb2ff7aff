"""The shipped rules, runbooks and configurations, checked by promtool and amtool."""

import json
import re
from pathlib import Path
from urllib.parse import quote_plus

import pytest
import yaml

from gpuwhy.daemon.outputs.metrics.catalogue import GROUPS, HUB
from gpuwhy.deploy.generator.generate import FOLDER, LISTS, generated
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, filled_remedy, findings_with
from gpuwhy.diagnosis.thresholds import all_thresholds
from gpuwhy.model.settings import Settings
from scripts.servers import ROOT
from tests.rig.servers import run_tool

HERE = Path(__file__).parent
ALERTMANAGER = FOLDER.parent / "alertmanager"
ROUTING = ALERTMANAGER / "alertmanager.yml"
RULE_FILES = [FOLDER / f"{name}.rules.yml" for name in ("agent", "findings")]
GRAFANA = FOLDER.parent / "examples/grafana.rules.yml"
RULE_TESTS = sorted(HERE.glob("*.test.yml"))
AGENT_CODES = ["agent_down", "collector_failing", "stale_data", "hub_down", "hub_blind", "no_agent"]


def load(path):
    return yaml.safe_load(path.read_text())


RULES = [rule for file in RULE_FILES for group in load(file)["groups"] for rule in group["rules"]]
ALERTS = [rule for rule in RULES if "alert" in rule]


def test_generated_files_are_current():
    assert not [p for p, text in generated().items() if p.read_text() != text], "run make generate"


def test_prometheus_accepts_the_example_and_its_rules():
    run_tool("promtool", "check", "config", FOLDER / "prometheus.yml")


@pytest.mark.parametrize("file", RULE_TESTS, ids=lambda file: file.name)
def test_promtool_tests_pass(file):
    run_tool("promtool", "test", "rules", file)


def test_each_alert_has_a_firing_and_a_quiet_test():
    tests = [test for file in RULE_TESTS for test in load(file)["tests"]]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    tested = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert tested == {(rule["alert"], fires) for rule in ALERTS for fires in (True, False)}


def test_rules_and_their_text_use_only_metrics_labels_and_causes_that_exist():
    labels = {m.full_name: {*g.identity, *m.labels} for g in (*GROUPS, HUB) for m in g.metrics}
    recorded = {rule["record"] for rule in RULES if "record" in rule}
    recorded.add(load(GRAFANA)["groups"][0]["rules"][0]["record"])
    text = "\n".join(
        f"{rule['expr']} {list(rule.get('annotations', {}).values())}" for rule in RULES
    )
    for name, matchers in re.findall(r"([\w:]*gpuwhy_[\w:]+)(\{[^}]*\})?", text):
        if name not in recorded:
            used = set(re.findall(r"(\w+)(?:=|!=|!~)", matchers))
            assert used <= labels[name] | {"instance", "cluster", "pod"}, name
    causes = re.findall(r'cause(?:=|!=|!~|", )"([\w|]+)"', text)
    assert causes and set("|".join(causes).split("|")) <= set(CAUSES)


def test_each_alert_links_to_a_runbook_with_the_four_parts():
    linked = [rule["annotations"]["runbook_url"].rpartition("/runbooks/")[2] for rule in ALERTS]
    assert sorted(linked) == sorted([*FINDINGS, *AGENT_CODES])
    runbooks = {path.stem: path.read_text() for path in (FOLDER / "runbooks").iterdir()}
    assert set(runbooks) == {*FINDINGS, *AGENT_CODES}
    for code, text in runbooks.items():
        headings = re.findall(r"^## (.+)\n\n[^#]", text, re.MULTILINE)
        tuning = ["Thresholds"] * bool(all_thresholds().get(code))
        assert headings == ["Meaning", "Impact", "Diagnosis", "Mitigation", *tuning]
        assert set(re.findall(r"\]\((\w+)\)", text)) <= set(runbooks)


@pytest.mark.parametrize("file", sorted(ALERTMANAGER.rglob("*.yml")), ids=lambda file: file.name)
def test_amtool_accepts_the_configuration(file):
    assert "1 templates" in run_tool("amtool", "check-config", file)


def test_routing_names_only_codes_that_exist_and_its_lists_are_the_catalogue_s():
    def lists(label):
        found = re.findall(rf'{label}[=!]~?"([\w|]+)"', ROUTING.read_text())
        return [set(words.split("|")) for words in found]

    assert set().union(*lists("code")) <= {*FINDINGS, *AGENT_CODES}
    assert set().union(*lists("cause")) <= set(CAUSES)
    assert lists("cause").count(set(LISTS["SECOND_HAND"])) == 2  # that it is one, and is none
    for codes in (
        findings_with("wait_symptom"),
        (*findings_with("breaks_gpu"), "network_down"),
        (*findings_with("slows_node"), "job_slowdown", "job_stuck"),
        set(LISTS["STOPPED"]) - {"job_stuck"},
        findings_with("death"),
    ):
        assert set(codes) in lists("code")


def test_alerts_link_only_to_dashboards_and_variables_that_exist():
    boards = [json.loads(path.read_text()) for path in ROOT.glob("dashboards/*.json")]
    variables = {b["uid"]: {v["name"] for v in b["templating"]["list"]} for b in boards}
    for rule in ALERTS:
        link = rule["annotations"]["dashboard_url"]
        named = re.findall(r"(job|node|fleet)(?:\?var-(\w+)|\s)", link.partition("/d/gpuwhy-")[2])
        assert named
        for board, variable in named:
            assert {variable} - {""} <= variables[f"gpuwhy-{board}"]


@pytest.mark.parametrize(
    ("severity", "receiver"), [("critical", "page"), ("warning", "ticket"), ("info", "nobody")]
)
@pytest.mark.parametrize("labels", ["code=collective_hang job_id=j", "code=xid_error"])
def test_severity_chooses_the_receiver(severity, receiver, labels):
    route = ["config", "routes", "test", f"--config.file={ROUTING}", f"severity={severity}"]
    assert run_tool("amtool", *route, *labels.split()).splitlines()[0] == receiver


@pytest.mark.parametrize("route", [0, 2], ids=["a hang", "a death"])
def test_the_shipped_timings_send_the_hub_s_verdict_within_75_seconds(route):
    def seconds(text):
        return int(text.removesuffix("s"))

    intervals = load(FOLDER / "prometheus.yml")["global"]
    scrape, evaluation = (seconds(intervals[f"{n}_interval"]) for n in ("scrape", "evaluation"))
    group_wait = seconds(load(ROUTING)["route"]["routes"][route]["group_wait"])
    assert not [rule for rule in ALERTS if "for" in rule and "blame" in rule["labels"]]
    assert Settings().window + 2 * scrape + evaluation + group_wait < 75


def test_no_command_in_an_alert_has_a_placeholder():
    for rule in ALERTS:
        # What a template falls back on, when the fact is unknown, is left out with it.
        text = re.sub(
            r"\{\{ else \}\}(WATTS|GPU)|\{\{.*?\}\}", "", rule["annotations"]["description"]
        )
        for command in text.split("`")[1::2]:
            assert not re.search(r" (PID|GPU|WATTS|JOB|FILE|PATH|DEVICE|ID)\b", command), command


@pytest.mark.parametrize(("job_id", "word"), [("slurm-4.0", " slurm-4.0"), ("slurm-4 & x", "")])
def test_a_job_s_id_does_not_break_a_command(tmp_path, job_id, word):
    labels = {"instance": "a:1", "code": "job_idle", "severity": "warning", "job_id": job_id}
    cause = FINDINGS["job_idle"].causes[0]
    pairs = ",".join(f'{name}="{value}"' for name, value in {**labels, "cause": cause}.items())
    link = "http://a:1/"
    notes = {
        "summary": f"{FINDINGS['job_idle'].title}: reported by node a, job {job_id}",
        "description": f"On node a.\nLikely cause: {CAUSES[cause].explanation}\n"
        f"Next step: {filled_remedy(cause, '', word, (), '')}\n"
        f"Evidence and PIDs: {link} or `gpuwhy doctor` on the node.",
        "finding_url": link,
        "runbook_url": "http://a:1/runbooks/job_idle",
        "dashboard_url": f"https://grafana.example.org/d/gpuwhy-job?var-job_id={quote_plus(job_id)}",
    }
    assert f"`sudo gpuwhy stacks{word}`" in notes["description"]
    labels |= {"node": "a", "cause": cause, "blame": CAUSES[cause].blame}
    alerts = [{"exp_labels": labels, "exp_annotations": notes}]
    test = {
        "interval": "1m",
        "input_series": [{"series": f"gpuwhy_finding_active{{{pairs}}}", "values": "1 1"}],
        "alert_rule_test": [
            {"eval_time": "1m", "alertname": "GpuwhyJobIdle", "exp_alerts": alerts}
        ],
    }
    file = tmp_path / "test.yml"
    file.write_text(
        yaml.safe_dump({"rule_files": [str(GRAFANA), str(RULE_FILES[1])], "tests": [test]})
    )
    run_tool("promtool", "test", "rules", file)
