"""The findings' YAML, the rules and the code that names causes must agree."""

import pkgutil
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest
import yaml

from gpuwhy.diagnosis import catalogue
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, CauseTrait, FindingTrait
from gpuwhy.diagnosis.outcome.reasons import KERNEL_REASONS, REASONS
from gpuwhy.diagnosis.rules.registry import STILL_HOLDS, rules

FILES = sorted(Path(catalogue.__file__).parent.glob("rules/*/findings.yaml"))


def keys(section):
    """With each one's subject. YAML lets a second entry of one name silently replace the first."""
    for path in FILES:
        sections = {key.value: node for key, node in yaml.compose(path.read_text()).value}
        yield from ((key.value, path.parent.name) for key, _ in sections[section].value)


@pytest.mark.parametrize(("section", "loaded"), [("findings", FINDINGS), ("causes", CAUSES)])
def test_each_entry_of_each_file_is_loaded_and_is_written_once(section, loaded):
    assert Counter(code for code, _ in keys(section)) == dict.fromkeys(loaded, 1)


def test_each_rule_lies_beside_its_entry():
    assert {c: rule.__module__.split(".")[3] for c, rule in rules().items()} == {
        code: subject for code, subject in keys("findings") if code != "node_silent"
    }
    assert set() < STILL_HOLDS.keys() <= FINDINGS.keys()


@pytest.mark.parametrize(("traits", "table"), [(FindingTrait, FINDINGS), (CauseTrait, CAUSES)])
def test_each_trait_is_in_use_and_is_no_code(traits, table):
    assert {trait for entry in table.values() for trait in entry.traits} == set(get_args(traits))
    assert table.keys().isdisjoint(get_args(traits))


def test_a_trait_stands_for_all_that_have_it():
    assert {"straggler", "job_slowdown"} <= set(FINDINGS["thermal_throttle"].hides)
    assert "blocked_on_lock" in FINDINGS["job_stuck"].causes


def test_job_failed_lists_every_cause_that_its_tables_give():
    given = {cause for cause, _ in (*REASONS.values(), *KERNEL_REASONS.values())}
    assert given <= set(FINDINGS["job_failed"].causes)


@pytest.mark.parametrize(
    ("right", "wrong", "says"),
    [
        (b"quiet_when:", b"quiet_if:", "unknown field `quiet_if`"),
        (b"blame: job", b"blame: user", "'user'"),
        (b"traits: [hang", b"traits: [hung", "'hung'"),
        (b"hides: [", b"hides: [stragler, ", "stragler is neither"),
        (b"causes: [", b"causes: [no_such, ", "no_such is neither"),
    ],
)
def test_a_slip_in_a_file_is_refused(monkeypatch, right, wrong, says):
    read = pkgutil.get_data
    monkeypatch.setattr(pkgutil, "get_data", lambda *name: read(*name).replace(right, wrong))
    with pytest.raises(ValueError, match=says):
        catalogue._load()
