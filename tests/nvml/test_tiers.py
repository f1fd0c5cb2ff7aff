"""What is read when. Cost here is the stand-in's tally of calls, not a timing."""

from tests.nvml.poller import SLOW_S
from tests.rig.node import H100, TRAINING


def cost_of_a_minute_ms(poller):
    poller.run_unseen(2)
    before = poller.ask("count", "cost_us")
    poller.run_unseen(60)
    return (poller.ask("count", "cost_us") - before) / 1000


def test_the_slow_tier_is_staggered_and_misses_no_gpu(rig):
    node, poller = rig(H100, 8)
    poller.poll()
    for gpu in range(8):
        node.set(gpu, field94=1)
    seen = [sum(gpu.health.pcie_replays for gpu in d.gpus) for d in poller.run(SLOW_S)]
    assert set(seen) == set(range(1, 9))


def test_unchanged_cards_and_health_are_the_same_objects(rig):
    node, poller = rig(H100, 2)
    node.set(0, field83=10**12)  # up for weeks
    poller.settle()
    node.set(1, field94=1)
    before, after = (
        p.readings["gpus"] for p in poller.ask("poll_beside_last", poller.now + SLOW_S)
    )
    assert before[0].card is after[0].card and before[1].card is after[1].card
    assert before[0].health is after[0].health and before[1].health is not after[1].health


def test_costly_calls_stay_rare(rig):
    node, poller = rig(H100, 8)
    node.load(range(8), TRAINING)
    assert cost_of_a_minute_ms(poller) / 60 < 5


def test_eighty_gpus_take_ten_times_the_calls_of_eight(rig):
    _, eight = rig(H100, 8)
    node, eighty = rig(H100, 80)
    gpus = eighty.poll().gpus
    assert [gpu.card.pci_bus_id for gpu in gpus] == [node.pci_bus_id(n) for n in range(80)]
    assert len(gpus[79].card.peers) == 79
    assert cost_of_a_minute_ms(eighty) < 10.5 * cost_of_a_minute_ms(eight)
