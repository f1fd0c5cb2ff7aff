"""What users read gives times as times, in plain words."""

import ast
import re
from pathlib import Path

from gpuwhy.daemon.outputs.metrics.catalogue import GROUPS
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.thresholds import all_thresholds

ROOT = Path(__file__).parents[2]
JARGON = re.compile(
    r"(?<![\w.])windows?\b|neither spins nor works|\bin view\b|\b(awaited|echo|echoes|spins?)\b"
)


def sentences(path):
    """The strings of a module that have several words, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return [text for text in constants if isinstance(text, str) and " " in text]


def test_no_text_counts_in_windows_or_uses_our_own_terms():
    prometheus = ROOT / "deploy/prometheus"
    texts = [text for path in (ROOT / "diagnosis").rglob("*.py") for text in sentences(path)]
    texts += [metric.help for group in GROUPS for metric in group.metrics]
    for path in (prometheus / "runbooks").glob("*.md"):
        texts += path.read_text().splitlines()
    for path in prometheus.glob("*.rules.yml"):
        lines = path.read_text().splitlines()
        texts += [re.sub(r"\w+(:\w+)+|^\s*#.*", "", line) for line in lines]  # not series' names
    meanings = {threshold.meaning for known in all_thresholds().values() for threshold in known}
    assert {FINDINGS["job_idle"].raised_when, CAUSES["iommu"].remedy, *meanings} <= set(texts)
    assert [text for text in texts if JARGON.search(text)] == []
