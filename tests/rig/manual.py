"""Follows a section of the README or of a how-to, block by block, as a reader would.

A `yaml` block is saved under the last file name that the text before it gave. Each line of an `sh`
block is run. A `text` block is an excerpt of what the block before it printed: `...` stands for
anything, and so do the values that differ from run to run.
"""

import functools
import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
_VARYING = r"\.\.\.|(?<=PID )\d+|(?<=PIDs )[\d, ]+|\d+ s\b|(?<=torch-)[0-9a-f]{10}"
_followed = set()


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def sections():
    """{"PAGE#anchor": [(language, text, file name)]}, for each section that has a block."""
    found = {}
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/how-to/*.md"))]:
        tokens, name, file = MarkdownIt().parse(page.read_text()), page.stem, None
        for token, following in zip(tokens, [*tokens[1:], None], strict=True):
            if token.type == "heading_open":
                name = f"{page.stem}#{anchor(following.content)}"
            elif token.type == "inline":
                file = [file, *re.findall(r"`([\w.-]+\.yaml)`", token.content)][-1]
            elif token.type in ("fence", "code_block"):
                found.setdefault(name, []).append((token.info, token.content, file))
    return found


def prints(excerpt, output):
    """Whether the excerpt's lines are in the output, in their order, wherever it was wrapped."""
    lines = [re.split(_VARYING, " ".join(line.split())) for line in excerpt.splitlines()]
    pattern = ".*?".join(re.escape(part) for parts in lines for part in parts)
    return re.search(pattern, " ".join(output.split())) is not None


def follow(name, terminal, statuses=None, own=()):
    """Returns all that was printed. `own` puts the reader's values in place of the examples.

    `terminal` has `run(command)` and `save(name, text)`. By default each command must exit with 0.
    """
    said, output, ended = [], "", []
    for language, shown, file in sections()[name]:
        text = shown
        for example, value in dict(own).items():
            text = text.replace(example, value)
        if language == "yaml":
            terminal.save(file, text)
        elif language == "sh":
            results = [terminal.run(line) for line in text.replace("\\\n", "").splitlines()]
            output = "".join(result.stdout + result.stderr for result in results)
            ended += [result.returncode for result in results]
            said.append(output)
        else:
            assert language == "text", f"{name}: nothing can follow a '{language}' block"
            assert prints(text, output), f"{name} shows:\n{text}\nIt printed:\n{output}"
    assert ended == (statuses or [0] * len(ended)), "".join(said)
    _followed.add(name)
    return " ".join("".join(said).split())


def follows(*names):
    """Counts these sections as covered, and fails the test unless its `follow` went through all."""

    def decorate(test):
        @functools.wraps(test)
        def checked(**fixtures):
            _followed.clear()
            test(**fixtures)
            assert _followed == set(names)

        checked.covers = names
        return checked

    return decorate
