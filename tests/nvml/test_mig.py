"""MIG, on the stand-in library only."""

import json
import subprocess

from pytest import approx

from tests.rig.node import A100, H100, executable, until

GIB = 2**30


def instance(node, slot, number, profile, uuid=None, **keys):
    """A compute instance in a slot of GPU 0, which goes into MIG mode."""
    node.set(0, mig=1, util=None, processes_error=4)
    usual = {"uuid": uuid or f"MIG-{slot}", "name": f"{node.card.name} MIG {profile}"}
    usual |= {"gpu_instance": number, "mem_total": 10 * GIB, "mem_used": GIB, "mem_reserved": 0}
    node.set(1000 + slot, **usual | keys)


def test_instances_have_their_memory_processes_and_activity(rig):
    node, poller = rig(H100, 2)
    instance(node, 0, 9, "1g.10gb+me", pid0=41, gpm1=90, gpm2=80, gpm5=30, gpm10=20)
    instance(node, 2, 2, "1c.3g.40gb", pid0=42, mem_used=3 * GIB, gpm2=0)
    instance(node, 3, 2, "2c.3g.40gb", pid0=43, mem_used=3 * GIB)
    split, whole = poller.run(4)[-1].gpus
    shared, small = split.instances
    assert (shared.id, shared.profile, shared.uuids) == (2, "3g.40gb", ("MIG-2", "MIG-3"))
    assert (shared.pids, shared.memory_used_bytes, shared.sm_active) == ((42, 43), 3 * GIB, 0)
    assert (small.profile, small.pids, small.memory_total_bytes) == ("1g.10gb+me", (41,), 10 * GIB)
    activity = small.graphics_active, small.sm_active, small.tensor_active, small.dram_active
    assert activity == approx((0.9, 0.8, 0.3, 0.2))
    # The whole GPU's list is refused, as it is to a user without privileges.
    assert {process.pid for process in split.processes} == {41, 42, 43}
    assert whole.instances == () and not poller.last.unchecked
    poller.ask("close")
    assert poller.ask("count", "held") == 0


def test_an_a100_gives_no_activity(rig):
    node, poller = rig(A100, 1)
    instance(node, 0, 1, "7g.40gb")
    (only,) = poller.settle().gpus[0].instances
    assert (only.memory_used_bytes, only.pids, only.sm_active) == (GIB, (), None)


def test_a_gpu_that_is_split_afresh_never_shows_one_instance_as_another(rig):
    node, poller = rig(H100, 1)
    poller.run(3)
    held = poller.ask("count", "held")
    instance(node, 0, 1, "3g.40gb", gpm2=50), instance(node, 1, 2, "3g.40gb", gpm2=50)
    assert [each.id for each in poller.settle().gpus[0].instances] == [1, 2]
    instance(node, 0, 7, "1g.10gb", uuid="MIG-new", pid0=44)
    node.set(1001, uuid=None)
    (gpu,) = poller.poll(2).gpus
    assert [(each.id, each.profile, each.pids) for each in gpu.instances] == [(7, "1g.10gb", (44,))]
    assert not gpu.lost
    node.set(0, mig=0, processes_error=None)
    (gpu,) = poller.settle().gpus
    assert (gpu.instances, gpu.processes, poller.ask("count", "held")) == ((), (), held)


def test_instances_that_are_refused_are_not_checked(rig):
    node, poller = rig(H100, 1)
    instance(node, 0, 1, "3g.40gb", error=4)
    (gpu,) = poller.poll().gpus
    assert gpu.instances == () and not gpu.lost
    assert [each.subject for each in poller.last.unchecked] == ["MIG instances of GPU 0"]


def test_without_mig_no_call_is_made_for_it(rig):
    _, poller = rig(H100, 2)
    poller.settle()
    assert poller.ask("count", "mig_calls") == 0


def test_a_job_is_placed_on_its_instance_everywhere(rig):
    node, _ = rig(H100, 2)
    pid = node.spawn(["sleep", "900"]).pid
    instance(node, 0, 1, "3g.40gb", gpm2=0)
    instance(node, 1, 9, "1g.10gb", pid0=pid, mem_used=4 * GIB, gpm1=90, gpm2=80)
    agent = node.agent(dcgm={"enabled": True})
    ((placed, _),) = until("the job", lambda: agent.series("mig_job_info"))
    assert (placed["gpu"], placed["gpu_instance"], placed["profile"]) == ("0", "9", "1g.10gb")
    assert agent.value("mig_memory_used_bytes", gpu_instance=9) == 4 * GIB
    assert until("activity", lambda: agent.value("mig_sm_active_ratio", gpu_instance=9)) == 0.8

    lines = agent.get("/metrics").splitlines()
    dcgm = {
        line.partition("{")[0]: float(line.split()[-1])
        for line in lines
        if 'GPU_I_ID="9",GPU_I_PROFILE="1g.10gb"' in line and f'UUID="{node.uuid(0)}"' in line
    }
    assert (dcgm["DCGM_FI_DEV_FB_USED"], dcgm["DCGM_FI_DEV_FB_FREE"]) == (4096, 6144)
    assert dcgm["DCGM_FI_PROF_GR_ENGINE_ACTIVE"] == 0.9
    power = [line for line in lines if line.startswith("DCGM_FI_DEV_POWER_USAGE")]
    assert len(power) == 2 and "GPU_I_" not in str(power)

    (job,) = json.loads(agent.get("/api/v1/status"))["jobs"]
    assert job["job_id"] == placed["job_id"]
    assert job["ranks"][0]["mig_instances"] == [{"gpu": 0, "id": 9, "profile": "1g.10gb"}]
    command = [executable(), "doctor", "--config", node.dir / "config.yaml"]
    page = subprocess.run(command, env=node.env, capture_output=True, text=True, check=True).stdout
    assert f"GPU 0, instance 9 (1g.10gb): 4/10 GiB, SMs 80% busy, job {job['job_id']}" in page
    assert "GPU 0, instance 1 (3g.40gb): 1/10 GiB, SMs 0% busy, no process" in page
