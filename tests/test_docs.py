import ast
import re
import subprocess
from pathlib import Path

from scripts.generate_docs import pages

ROOT = Path(__file__).parents[1]


def test_the_reference_pages_follow_the_catalogues():
    stale = [page.name for page, text in pages().items() if page.read_text() != text]
    assert stale == [], "run `make generate`"


def test_every_link_between_pages_leads_somewhere():
    listed = subprocess.check_output(
        ["git", "ls-files", "README.md", "docs/*.md"], cwd=ROOT, text=True
    )
    broken = []
    for page in (ROOT / name for name in listed.split()):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_every_public_class_says_what_it_is_for():
    folders = ("src", "collectors", "diagnosis", "daemon", "dashboards", "deploy")
    classes = [
        node
        for folder in folders
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    assert classes and [one.name for one in classes if not ast.get_docstring(one)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
