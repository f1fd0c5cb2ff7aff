import ast
import re
import subprocess

from gpuwhy.daemon.cli import COMMANDS
from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.diagnosis.catalogue import CAUSES
from scripts.generate_docs import pages, parser_of
from tests.rig.manual import ROOT, anchor

MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]


def test_the_reference_pages_follow_the_catalogues():
    stale = [page.name for page, text in pages().items() if page.read_text() != text]
    assert stale == [], "run `make generate`"


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in MANUAL:
        for path, part in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (part and part not in anchors(target)):
                broken.append((page.name, path, part))
    assert broken == []


def test_the_pages_that_other_files_name_exist():
    command = ["git", "grep", "-hoE", r"\bdocs/[a-z/-]+\.md(#[a-z-]+)?", "--", ":!tests/data"]
    named = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    for path, _, part in (name.partition("#") for name in named):
        assert (ROOT / path).exists() and (not part or part in anchors(ROOT / path)), path


def test_the_commands_options_and_make_targets_in_running_text_exist():
    text = "".join(page.read_text() for page in MANUAL)
    makefile = (ROOT / "Makefile").read_text()
    targets = " ".join(re.findall(r"^([a-z][a-z -]*):", makefile, re.MULTILINE)).split()
    assert set(re.findall(r"`make ([a-z-]+)", text)) - set(targets) == set()
    for name, rest in re.findall(r"`(?:sudo )?gpuwhy ([a-z][a-z-]+)([^`]*)`", text):
        assert name in COMMANDS
        options = set(re.findall(r"--[a-z.-]+", parser_of(name).format_usage()))
        assert set(re.findall(r"--[a-z.-]+", rest.partition(" -- ")[0])) <= options, name + rest


def test_each_sample_configuration_is_accepted():
    pages = [page for page in MANUAL if page.name != "http.md"]  # which has the web configuration
    samples = [
        s for page in pages for s in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    assert samples and all(parse_config(sample.encode(), "the manual") for sample in samples)


def test_the_runbooks_carry_every_cause_and_its_remedy():
    runbooks = "".join(page.read_text() for page in ROOT.glob("deploy/prometheus/runbooks/*.md"))
    sections = {name: f"`{name}`\n\n{c.explanation}\n\n{c.remedy}" for name, c in CAUSES.items()}
    assert [name for name, text in sections.items() if text not in runbooks] == []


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
    return [anchor(heading) for heading in headings]
