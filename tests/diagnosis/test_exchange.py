"""What a job exchanges, which way, what that costs, and what else wastes its GPUs."""

import re
from dataclasses import replace

import pytest

from gpuwhy.diagnosis.history.exchange import exchange_of, remarks_on
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.model.collectives import Traffic
from gpuwhy.model.gpus import GpuProcess
from gpuwhy.model.network import Port
from gpuwhy.model.stacks import Frame, ProcessStack
from tests.diagnosis.scene import Scene, notice
from tests.rig.cards import A100, A6000, EXCHANGING, H100, RTX3080, TRAINING, V100

MIB = 2**20
THROUGH_THE_HOST = {"mem_util": 9, "power": 0.4, "sm_active": 20, "pcie": 3e9, "nvlink": 0}
HALF_AND_HALF = {"mem_util": 32, "power": 0.62, "sm_active": 46, "pcie": 3e9, "nvlink": 0}


def rounds(size, seconds, **fields):
    traffic = Traffic(seconds, size, size, True, 60, "nccl", "all_reduce", "float32", 2)
    return replace(traffic, **fields)


class Watched(Scene):
    """With a history of its own, to be asked."""

    def __init__(self, card, count, memory=0.9):
        super().__init__(card, count)
        self.history, self.memory = NodeHistory(self.settings), memory
        self.traffic, self.ports, self.strangers = None, (), ()
        known = {V100: "volta", H100: "hopper"}.get(card, "ampere")
        for gpu, one in self.cards.items():
            self.cards[gpu] = replace(one, memory_total_bytes=1000, architecture=known)

    def watch(self, polls=15):
        self.read(self.all, memory_used_bytes=round(1000 * self.memory))
        for _ in range(polls):
            self.time += 2
            snapshot = self.snapshot()
            records = {
                job: (replace(own[0], traffic=self.traffic), *own[1:])
                for job, own in snapshot.records.items()
            }
            gpus = tuple(
                replace(gpu, processes=(GpuProcess(7),) * (gpu.card.index in self.strangers))
                for gpu in snapshot.gpus
            )
            snapshot = replace(snapshot, records=records, ports=self.ports, gpus=gpus)
            self.view = self.history.take(snapshot)
        return self

    def exchange(self, traffic=None, waiting=0, on_host=0, stacks=(), polls=15):
        self.traffic = traffic
        view = self.watch(polls).view
        return exchange_of(view, view.tracks["train"], 30, stacks, waiting, on_host)

    def remarks(self, stacks=()):
        view = self.watch().view
        return remarks_on(view, view.tracks["train"], 30, stacks)


def node(card, count=2, memory=0.9, job=None, **load):
    scene = Watched(card, count, memory).job(**job or {})
    return scene.load(scene.jobs["train"].gpus, TRAINING, **load)


def standing_in(file):
    frame = Frame(f"/venv/lib/python3.12/site-packages/{file}", 1, "forward")
    return [ProcessStack(1000, 1000, (frame, Frame("/home/ada/train.py", 9, "main")))]


def test_one_gpu_exchanges_nothing_and_nor_do_two_with_no_traffic():
    assert node(H100, 1, pcie=9e9).exchange() is None
    assert node(RTX3080).exchange() is None


def test_batches_that_only_come_in_are_no_exchange():
    scene = node(RTX3080, **HALF_AND_HALF)
    scene.read(scene.all, pcie_transmit_rate=1e7)
    assert scene.exchange() is None


def test_two_3080s_lose_half_a_step_by_their_counters_alone():
    found = node(RTX3080, **HALF_AND_HALF).steps(4).exchange()
    assert (found.path, found.on_gpu, found.estimated) == ("host", True, True)
    assert found.share == pytest.approx(0.5, abs=0.06) and found.step_bytes is None
    assert "11.2 GiB a step" in found.advice.problem and "no P2P" in found.advice.problem
    assert "3.0 GB/s" in found.advice.problem and "PCIe Gen4 x16" in found.advice.problem


def test_the_rate_follows_from_the_bytes_that_are_said_to_be_sent():
    traffic = rounds(343 * MIB, 0.48, sent_bytes=600 * MIB)
    scene = node(RTX3080, **HALF_AND_HALF).steps(0.48).passes(0.48)
    problem = scene.exchange(traffic).advice.problem
    assert "343 MiB a step" in problem
    size, time = re.search(r"sends (\d+) MiB in (\d+) ms, a mean of 1.3 GB/s", problem).groups()
    assert int(size) * MIB / int(time) == pytest.approx(1.31e6, rel=0.01)


def test_readings_that_catch_each_phase_give_the_same_half():
    scene = node(RTX3080).steps(4)
    for _ in range(8):
        scene.load(scene.all, TRAINING, mem_util=30, power=0.7).watch(1)
        scene.load(scene.all, EXCHANGING, power=0.33, pcie=6e9).watch(1)
    assert scene.exchange(polls=0).share == pytest.approx(0.5, abs=0.06)


def test_a_light_model_with_tiny_gradients_on_nvlink_loses_nothing():
    scene = node(H100, 8, sm_active=20, mem_util=8, power=0.3, nvlink=1e7).passes(0.05)
    found = scene.exchange(rounds(4 * MIB, 0.05))
    assert found.share < 0.01 and (found.path, found.path_rate) == ("nvlink", 450e9)
    assert found.step_bytes == 4 * MIB and "next to no time" in found.advice.problem


def test_an_exchange_that_is_hidden_behind_the_backward_pass_costs_nothing():
    assert node(H100, nvlink=8e9).exchange().share < 0.01
    assert node(RTX3080, pcie=6e9).exchange().share < 0.01


def test_waiting_for_a_late_rank_is_no_exchange():
    scene = node(RTX3080, **HALF_AND_HALF)
    assert scene.exchange(waiting=0.3).share == pytest.approx(scene.exchange().share - 0.3)


def test_gloo_costs_only_what_the_gpu_idles_for():
    gloo = rounds(64 * MIB, 0.2, backend="gloo")
    found = node(H100, util=40).passes(0.2).exchange(gloo, on_host=0.9)
    assert (found.share, found.on_gpu, found.path) == (pytest.approx(0.6), False, "host")
    assert found.path_rate is None and 'init_process_group("nccl")' in found.advice.change


@pytest.mark.parametrize(
    ("card", "count", "gpus", "path", "rate"),
    [
        (A100, 2, [0, 1], "nvlink", 300e9),
        (A6000, 4, [0, 1], "nvlink", 56e9),
        (A6000, 4, [0, 1, 2, 3], "pcie", 31.5e9),
        (V100, 8, range(8), "nvlink", 150e9),
    ],
)
def test_the_slowest_hop_is_the_path(card, count, gpus, path, rate):
    found = node(card, count, job={"gpus": gpus}, pcie=1e9).exchange()
    assert (found.path, found.path_rate) == (path, pytest.approx(rate, rel=0.01))


def test_the_setting_that_turned_p2p_off_is_advised_only_where_there_is_p2p():
    job = {"nccl": {"NCCL_P2P_DISABLE": "1"}}
    found = node(V100, 8, job=job, **THROUGH_THE_HOST).exchange()
    assert found.path == "host" and "without NCCL_P2P_DISABLE=1" in found.advice.change
    assert "NCCL" not in node(RTX3080, job=job, **THROUGH_THE_HOST).exchange().advice.change


def test_sockets_beside_infiniband():
    scene = node(H100, job={"world_size": 16}, **THROUGH_THE_HOST)
    scene.say(notice("transport", detail="socket"))
    assert "InfiniBand" not in scene.exchange().advice.change
    scene.ports = (Port("mlx5_0", 1, "active", "InfiniBand", gigabits=400),)
    found = scene.exchange()
    assert (found.path, found.path_rate) == ("network", None)
    assert "InfiniBand" in found.advice.change


def test_the_networks_rate_is_that_of_the_ports_in_use():
    scene = node(H100, job={"world_size": 16}, **THROUGH_THE_HOST)
    idle = Port("mlx5_0", 1, "active", "InfiniBand", gigabits=200, transmit_rate=500)
    scene.ports = (idle, replace(idle, device="mlx5_1", transmit_rate=2e10))
    found = scene.exchange()
    assert (found.rate, found.path_rate) == (pytest.approx(2e10), 25e9) and found.share > 0.7


@pytest.mark.parametrize(
    ("memory", "step", "traffic", "says"),
    [
        (0.3, 0.5, rounds(MIB, 0.5), "larger batch"),
        (0.9, 0.5, rounds(MIB, 0.5), "compress_hook"),
        (0.9, 0.5, rounds(MIB, 0.5, dtype="bfloat16"), "several backward passes, all but"),
        (0.3, 2, rounds(MIB, 0.5), "Each of a step's 4 backward passes"),
        (0.9, 2, rounds(MIB, 2, dtype="bfloat16"), "more than 4 backward passes"),
        (0.9, 2, rounds(MIB, 0.5, operation="all_gather"), "Shard less"),
        (0.3, 0.5, rounds(MIB, 0.5, operation="all_to_all"), "fewer GPUs"),
    ],
)
def test_the_change_fits_the_job(memory, step, traffic, says):
    scene = node(RTX3080, memory=memory, **HALF_AND_HALF).steps(step).passes(0.5)
    found = scene.exchange(traffic)
    assert says in found.advice.change and found.step_bytes == MIB * step / traffic.seconds


def test_pytorchs_calls_are_not_advised_to_a_job_that_may_not_use_it():
    found = node(RTX3080, job={"launcher": "slurm"}, **HALF_AND_HALF).exchange()
    assert found.advice.change.endswith("several backward passes.")


def test_the_warning_comes_even_if_no_profile_does():
    class Unanswered(Scene):
        def snapshot(self):
            return replace(super().snapshot(), stacks={})

    scene = Unanswered(RTX3080, 2).job().load([0, 1], TRAINING, **THROUGH_THE_HOST)
    assert "3.0 GB/s" in scene.raises_only("communication_bound", 6).evidence[0]


def test_horovod_is_advised_in_its_own_terms():
    found = node(RTX3080, **HALF_AND_HALF).exchange(stacks=standing_in("horovod/torch/mpi_ops.py"))
    assert "backward_passes_per_step" in found.advice.change


@pytest.mark.parametrize(
    ("traffic", "size"),
    [
        (rounds(MIB, 1.85), MIB),
        (rounds(MIB, 0.52), 4 * MIB),
        (rounds(MIB, 7.7), MIB / 4),
        (rounds(30 * MIB, 60, repeats=False), MIB),
        (rounds(MIB, 0.001, span=1.5), None),  # the ring holds less than a step
        (rounds(MIB, 3, span=3, repeats=False), None),
    ],
)
def test_a_step_holds_whole_rounds(traffic, size):
    assert node(RTX3080, **HALF_AND_HALF).steps(2).passes(2).exchange(traffic).step_bytes == size


def test_records_that_miss_what_nvlink_carries_give_no_bytes():
    found = node(H100, nvlink=5e9).passes(0.1).exchange(rounds(4, 0.1))
    assert (found.step_bytes, found.rate) == (None, 9e10)


def test_data_parallel_is_known_by_its_frames_and_needs_several_gpus():
    stacks = standing_in("torch/nn/parallel/data_parallel.py")
    scene = node(H100, job={"gpus": [0]})
    assert scene.remarks(stacks) == []
    scene.rank(0, gpus=(0, 1))
    assert scene.remarks() == []
    assert [remark.cause for remark in scene.remarks(stacks)] == ["data_parallel"]


def test_two_ranks_on_one_gpu_matter_only_beside_an_empty_one():
    scene = node(H100, job={"gpus": [0, 0]})
    (remark,) = scene.remarks()
    assert remark.problem == "Ranks 0, 1 take turns on GPU 0, while GPU 1 is empty."
    scene.strangers = [1]
    assert scene.remarks() == node(H100, 4, job={"gpus": [0, 1]}).remarks() == []


@pytest.mark.parametrize(
    ("sms", "tensor", "dram", "remarked"),
    [
        (0.942, 0.0, 0.083, True),  # these three are an H100's: float32, bfloat16, a tiny model
        (0.877, 0.11, 0.543, False),
        (0.019, 0.0, 0.001, False),
        (0.95, 0.05, 0.1, False),
        (0.95, 0.0, 0.8, False),
        (0.95, None, None, False),
    ],
)
def test_idle_tensor_cores_need_busy_sms_and_a_card_that_says_so(sms, tensor, dram, remarked):
    scene = node(H100, 1)
    scene.read([0], sm_active=sms, tensor_active=tensor, dram_active=dram)
    assert [remark.cause for remark in scene.remarks()] == ["idle_tensor_cores"] * remarked


@pytest.mark.parametrize(
    ("backend", "megabytes", "step", "read", "computes"),
    [
        ("nccl", 8.4, 0.0344, (98.9, 75.7, 570, 72.6, 727), 0.89),
        ("nccl", 8.4, 0.1504, (22.7, 17.4, 227, 16.1, 168), 0.22),
        ("nccl", 268.5, 0.1935, (99.7, 5.3, 293, 21.4, 3285), 0.28),
        ("gloo", 8.4, 0.0365, (84.1, 71.4, 552, 68.5, 615), 0.82),
        ("gloo", 268.5, 0.2007, (29.6, 11.5, 288, 20.1, 2784), 0.32),
    ],
)
def test_two_ranks_on_a_real_h100_against_torch_profiler(backend, megabytes, step, read, computes):
    """Means of NVML's readings, and the share in which kernels other than NCCL's ran."""
    util, memory, watts, sms, pcie = read
    load = {"mem_util": memory, "power": watts / 700, "sm_active": sms, "pcie": pcie * MIB}
    scene = node(H100, 1, job={"gpus": [0, 0]}, util=util, nvlink=0, **load).passes(step)
    found = scene.exchange(rounds(megabytes * 1e6, step, backend=backend))
    assert found.step_bytes == megabytes * 1e6 and found.on_gpu == (backend == "nccl")
    left = util / 100 - found.share if found.on_gpu else 1 - found.share
    assert left == pytest.approx(computes, abs=0.04)


def test_gloo_is_not_blamed_for_time_in_the_jobs_own_code():
    scene, gloo = node(H100, util=20).passes(0.2), rounds(90 * MIB, 0.2, backend="gloo")
    (backward,) = standing_in("torch/autograd/graph.py")
    stacks = [backward, replace(backward, frames=backward.frames[1:], holds_gil=True, count=3)]
    assert scene.exchange(gloo, stacks=stacks).share == 0.25


def test_gloo_is_known_by_its_stacks_where_there_are_no_records():
    stacks = [replace(standing_in("torch/autograd/graph.py")[0], gloo_waits=True)]
    found = node(H100, util=40, nvlink=0).exchange(stacks=stacks, on_host=0.5)
    assert (found.path, found.share, found.advice.cause) == ("host", 0.5, "gloo_backend")


@pytest.mark.parametrize(("card", "load"), [(H100, {}), (RTX3080, HALF_AND_HALF)])
def test_a_gloo_group_on_the_side_hides_no_other_exchange(card, load):
    found = node(card, **load).passes(0.1).exchange(rounds(8, 0.1, backend="gloo"))
    assert found.on_gpu and found.rate >= 3e9 and found.step_bytes is None
