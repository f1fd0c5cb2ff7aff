"""The dashboards in Chromium, drawn by Grafana's components: `make test-dashboards`."""

import copy

import pytest

from tests.dashboards import draw
from tests.dashboards.boards import overrides

pytestmark = pytest.mark.slow

LAPTOP = 1280  # pixels
# The text of each value on a card that does not lie within its box.
_CLIPPED = """() => [...document.querySelectorAll("[data-value]")].filter((box) => {
  const [range, own] = [document.createRange(), box.getBoundingClientRect()];
  const texts = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    range.selectNode(texts.currentNode);
    const { top, bottom, right } = range.getBoundingClientRect();
    if (top < own.top - 1 || bottom > own.bottom + 1 || right > own.right + 1) return true;
  }
}).map((box) => box.dataset.value)"""


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    with draw.browser(tmp_path_factory.mktemp("drawn")) as function:
        yield function


def with_longest_words(job, times=1):
    """As if the finding had the longest title, cause and next step of all."""
    job.board = copy.deepcopy(job.board)
    for panel in job.board["panels"][:3]:
        for name, own in overrides(panel).items():
            if name in ("Verdict", "Likely cause", "Next step") and "mappings" in own:
                looks = own["mappings"][0]["options"].values()
                longest = max((look["text"] for look in looks), key=len)
                for look in looks:
                    look["text"] = longest * times
    return job


def test_the_longest_verdict_and_next_step_are_not_clipped(opened, drawn):
    def clipped(times):
        job = opened("job", cluster="hang-1")
        return drawn(with_longest_words(job, times), LAPTOP).evaluate(_CLIPPED)

    assert clipped(times=1) == []
    assert "Next step" in clipped(times=3)
