"""What is done for speed gives the answer of the slow way."""

import re

import pytest

from gpuwhy.collectors.log_formats import nccl
from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.collectors.log_formats.regex_set import RegexSet

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def channel(rank, via="P2P/CUMEM"):
    return f"gpu{rank}:41:52 [0] NCCL INFO Channel 00/0 : {rank}[0] -> 1[1] via {via}\n"


def parsed(log):
    parser = LogParser(file="", stream="", count_lines=True)
    return [*parser.feed(log.encode()), *parser.end()], parser.ordinary_bytes


@pytest.mark.parametrize("label", ["", " 3: ", "[default0]:", "[1,3]<stdout>:"])
def test_known_channels_are_passed_over_with_nothing_lost(label, monkeypatch):
    lines = [*[channel(0), channel(1)] * 3, channel(0, "NET/Socket/0"), "hello\n", channel(1)]
    lines += [channel(0).rstrip() + OOM + "\n", channel(0), channel(2)]
    log = "".join(label + line for line in lines)
    quick = parsed(log)
    assert [event.line for event in quick[0] if event.code == "transport"] == [1, 2, 7, 12]
    assert any(event.code == "out_of_memory" for event in quick[0])
    monkeypatch.setattr(nccl, "past_known_channels", lambda context, data, start: start)
    assert quick == parsed(log)


def test_each_of_many_ranks_tells_its_transport_once():
    events, _ = parsed("".join(map(channel, range(5000))) * 2)
    assert len(events) == 5000


@pytest.mark.parametrize("text", ["a b", "b", "xx b", "é!", "end\n", "nothing"])
def test_a_set_of_regexes_gives_the_first_that_matches(text):
    regexes = [r"(?<=a )b", r"(\w)\1", "b", r"^\w!", "end$"]
    first = next((at for at, regex in enumerate(regexes) if re.search(regex, text)), None)
    assert RegexSet(regexes).first_match(text) == first
