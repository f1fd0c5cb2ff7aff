# Broken or throttled GPUs, links, network ports and drivers.
# diagnosis/catalogue.py explains each field and trait.

findings:
  thermal_throttle:
    title: Heat is slowing a GPU
    order: 10
    severities: [critical, info]
    traits: [slows_node]
    raised_when: >-
      Under load, a GPU loses clock speed to heat, even if its core temperature looks fine.
    quiet_when: The GPU is idle. A small loss, or one due to the power limit, is `info`.
    hides: [slowness, collective_hang]
    causes: [hot_core, hot_memory, hot_spot]

  power_brake:
    title: A power problem is slowing a GPU
    order: 20
    severities: [critical]
    traits: [slows_node]
    raised_when: >-
      The GPU's power brake is on, or the hardware keeps slowing it although it is not hot.
    quiet_when: A brief slowdown as the load changes; the normal power limit.
    hides: [slowness, collective_hang]
    causes: [power_supply, hardware_slowdown]

  clocks_limited:
    title: GPUs run far below their normal clock speed
    order: 30
    severities: [warning, info]
    traits: [slowness, slows_node, steady_cost]
    raised_when: >-
      Under load, a single GPU, or all of a job's GPUs, run far below their maximum clock.
    quiet_when: Only the default power limit applies. A small, deliberate limit is `info`.
    hides: [communication_bound, job_slowdown]
    causes: [power_limit, locked_clocks, unexplained_clocks]

  nvlink_down:
    title: An NVLink is down
    order: 120
    severities: [warning]
    traits: [slows_node, steady_cost]
    standing: true
    raised_when: A link that was up is down, or a GPU has fewer links up than the others.
    quiet_when: >-
      The link is asleep; the GPU is joining the fabric; no bridge is fitted; MIG mode; a virtual
      machine with only some GPUs.
    hides: [job_slowdown]
    causes: [link_down]

  nvlink_errors:
    title: NVLink errors are rising
    order: 130
    severities: [warning]
    traits: [slows_node, steady_cost]
    raised_when: A link's error counters rise.
    quiet_when: Old errors; an occasional corrected one.
    hides: [job_slowdown]
    causes: [link_errors]

  fabric_not_ready:
    title: The NVSwitch fabric is not ready
    order: 140
    severities: [warning]
    standing: true
    raised_when: >-
      The NVSwitch fabric is not set up or reports a fault, or Fabric Manager is not running.
    quiet_when: No NVSwitch.
    causes: [fabric_manager, fabric_manager_stopped, fabric_unhealthy]

  pcie_degraded:
    title: A GPU's PCIe link is degraded
    order: 150
    severities: [warning]
    traits: [slows_node, steady_cost]
    raised_when: >-
      Under load, the link is narrower or slower than it can be, or it resends too many packets.
    quiet_when: An idle card saves power; a few resent packets; GH200, GB200 and GB10.
    hides: [job_slowdown]
    causes: [pcie_link, pcie_replays]

  network_down:
    title: A network port is down or slow
    order: 152
    severities: [warning, critical, info]
    traits: [slows_node]
    standing: true
    raised_when: >-
      An InfiniBand or RoCE port that was up is down or gone, is slower than before, or has fewer
      lanes than its like. `critical` under a multi-node job.
    quiet_when: Ports that have not been up since boot, such as uncabled ones; virtual functions.
    hides: [network_errors]
    causes: [port_down, port_slow, port_in_doubt]

  network_errors:
    title: A network port's errors are rising
    order: 154
    severities: [warning, critical]
    traits: [slows_node]
    raised_when: >-
      An InfiniBand, RoCE or EFA port flaps, or corrupts, drops or resends packets. `critical` under
      a multi-node job.
    quiet_when: Old or occasional errors; congestion control; a port that is down.
    causes: [port_errors, packet_loss]

  xid_error:
    title: The driver reported a GPU fault
    order: 190
    severities: [critical, warning, info]
    traits: [can_end_job, breaks_gpu]
    from_events: true
    raised_when: >-
      The driver logs a GPU or NVSwitch error (Xid, SXid). A serious one lasts until it is fixed, a
      mild one 5 minutes.
    quiet_when: A mild error from before the agent first started.
    hides: [collective_hang]
    causes:
      - xid_reset
      - xid_reboot
      - xid_drain
      - xid_restart_job
      - xid_contained
      - xid_job_hit
      - xid_investigate
      - xid_job_stopped
      - xid_noted

  memory_errors:
    title: A GPU's memory is failing
    order: 200
    severities: [critical, warning]
    traits: [breaks_gpu]
    standing: true
    raised_when: >-
      A GPU has uncorrectable ECC errors, too many SRAM errors, or bad memory that is not replaced.
      Lasts until it is mended.
    quiet_when: ECC errors from before the last reset or reboot.
    hides: [collective_hang]
    causes:
      - uncorrectable_ecc
      - remap_failed
      - sram_threshold
      - unrepairable_memory
      - remap_pending
      - reboot_required

  gpu_needs_reset:
    title: A GPU needs a reset or a reboot
    order: 205
    severities: [critical]
    traits: [breaks_gpu]
    standing: true
    raised_when: The driver asks for a reset, a drain or a reboot. Lasts until it stops asking.
    quiet_when: The driver asks for nothing.
    hides: [wait_symptom, collective_hang]
    causes:
      - reset_required
      - drain_and_reset
      - reboot_required
      - drain_p2p
      - recover_imex
      - other_recovery

  gpu_lost:
    title: A GPU has disappeared
    order: 220
    severities: [critical]
    traits: [can_end_job, breaks_gpu]
    raised_when: >-
      A GPU stops answering, or the driver stops listing it. Lasts until it answers, a reboot or
      `gpuwhy clear`.
    quiet_when: During `gpuwhy release`; the GPU only needs a reset.
    hides: [wait_symptom, collective_hang]
    causes: [off_the_bus]

  gpu_missing:
    title: A GPU is missing from the driver
    order: 225
    severities: [critical, warning]
    standing: true
    raised_when: >-
      The PCI bus shows more GPUs than the driver does. `warning` for graphics cards too old for it.
    quiet_when: >-
      GPUs assigned to virtual machines or another driver; one small display card too old for the
      driver; a container or Slurm job that sees only some.
    causes: [gpu_not_started, card_too_old]

  driver_unresponsive:
    title: The NVIDIA driver does not answer
    order: 230
    severities: [critical]
    raised_when: A call to the driver has not returned for 30 seconds.
    quiet_when: The call is only slow.
    causes: [driver_blocked]

  driver_unavailable:
    title: The NVIDIA driver is unavailable
    order: 240
    severities: [critical]
    raised_when: The driver's library (NVML) has failed to start for a minute.
    quiet_when: The driver loads just after the agent; during `gpuwhy release`.
    causes: [driver_missing, driver_mismatch]

causes:
  power_limit:
    blame: node
    explanation: The power limit is set below the card's default.
    remedy: >-
      If that is not intended, restore the default: `sudo nvidia-smi -i GPU -pl WATTS`.

  locked_clocks:
    blame: node
    explanation: A setting limits the GPU's clock speed.
    remedy: >-
      If that is not intended, reset it: `sudo nvidia-smi -i GPU -rgc` and `-rac`.

  unexplained_clocks:
    blame: node
    explanation: >-
      The driver gives no reason. The clocks may be locked, or the card may be overheating or short
      of power without saying so.
    remedy: Try `sudo nvidia-smi -i GPU -rgc`. If the clock stays low, check cooling and power.

  off_the_bus:
    blame: node
    explanation: >-
      The GPU has probably fallen off the PCIe bus: power, heat, a riser or the card itself.
    remedy: >-
      Drain the node, keep the output of `sudo nvidia-bug-report.sh` for the vendor, and power-cycle
      it. If it recurs, reseat the card and check its power cables.

  gpu_not_started:
    blame: node
    explanation: >-
      The driver could not start this GPU, or it fell off the bus before the agent started.
    remedy: >-
      Look for the reason with `sudo dmesg -T | grep NVRM`. Drain the node and power-cycle it. If
      the GPU stays away, reseat the card and check its power cables.

  card_too_old:
    blame: node
    explanation: The driver no longer supports this card, so jobs cannot use it.
    remedy: >-
      `sudo dmesg -T | grep NVRM` names the driver that does; install that one, without the open
      kernel modules. If the card is not meant for jobs, bind it to `pci-stub`.

  driver_blocked:
    blame: node
    explanation: >-
      A call into the driver does not return, usually after a GPU or its firmware has hung.
    remedy: >-
      Look for Xid 79, 119 or 120 (`sudo dmesg -T | grep Xid`). `nvidia-smi` will hang too. Drain
      the node and reboot it.

  driver_missing:
    blame: node
    explanation: >-
      The kernel module is not loaded, or the agent can't open the driver's library or device files.
    remedy: >-
      Run `nvidia-smi`. After a kernel update, check `dkms status`; in a container, use NVIDIA's
      runtime.

  driver_mismatch:
    blame: node
    explanation: >-
      The driver's library was upgraded while the old kernel module is still loaded. New jobs cannot
      start.
    remedy: Drain the node and reboot it.

  link_down:
    blame: node
    explanation: An NVLink has failed or did not come up, so collectives are slower or hang.
    remedy: >-
      See `nvidia-smi nvlink -s`. Drain the node and run `sudo gpuwhy release`, then `sudo
      nvidia-smi -r -i GPU`. If the link stays down, reseat the bridge or call the vendor.

  link_errors:
    blame: node
    explanation: An NVLink is corrupting packets and sending them again.
    remedy: >-
      Watch `nvidia-smi nvlink -e`. If the counts keep rising, drain the node and keep the output of
      `sudo nvidia-bug-report.sh` for the vendor.

  fabric_manager:
    blame: node
    explanation: Fabric Manager has not set up the NVSwitches, so new CUDA jobs fail to start.
    remedy: See `systemctl status nvidia-fabricmanager`. Its version must equal the driver's.

  fabric_manager_stopped:
    blame: node
    explanation: >-
      Fabric Manager has stopped since the GPUs were last reset. Running jobs may go on, but new ones
      cannot set up NVLink SHARP.
    remedy: >-
      See why with `journalctl -u nvidia-fabricmanager`. Drain the node, then run `sudo gpuwhy
      release`, `sudo systemctl stop nvidia-fabricmanager`, `sudo nvidia-smi -r` and `sudo systemctl
      start nvidia-fabricmanager`; or reboot. Without that reset, NVLink SHARP stays broken.

  fabric_unhealthy:
    blame: node
    explanation: >-
      The NVSwitch fabric has lost bandwidth, a route or its manager, or is wrongly configured.
    remedy: >-
      Read the Fabric section of `nvidia-smi -q`, and Fabric Manager's log: on the node, or in an
      NVL72 rack on the switch trays. Never restart it on a node without resetting the GPUs.

  pcie_link:
    blame: node
    explanation: The PCIe link came up slower or narrower than the card and slot allow.
    remedy: Reseat the card and its riser, and check the slot's settings in the BIOS.

  pcie_replays:
    blame: node
    explanation: The PCIe link is corrupting packets and sending them again.
    remedy: >-
      Reseat the card, and replace its riser or cable. `sudo dmesg -T | grep AER` may say more.

  uncorrectable_ecc:
    blame: node
    explanation: The GPU's memory returned data that ECC could not correct.
    remedy: >-
      End the jobs on it, run `sudo gpuwhy release`, then `sudo nvidia-smi -r -i GPU`. Resume them
      from a checkpoint made before the error.

  remap_failed:
    blame: node
    explanation: The GPU could not replace a bad memory row.
    remedy: &replace_the_gpu >-
      Take the GPU out of service and keep the output of `sudo nvidia-bug-report.sh` for the vendor:
      it probably needs replacing.

  sram_threshold:
    blame: node
    explanation: The GPU's on-chip memory has had more uncorrectable errors than NVIDIA allows.
    remedy: *replace_the_gpu

  unrepairable_memory:
    blame: node
    explanation: The GPU has bad memory, and nothing left to replace it with.
    remedy: *replace_the_gpu

  remap_pending:
    blame: node
    explanation: A bad part of the memory stays in use until the next reset.
    remedy: When the GPU is free, run `sudo gpuwhy release`, then `sudo nvidia-smi -r -i GPU`.

  port_down:
    blame: network
    explanation: >-
      A network port is down, so ranks on different nodes cannot reach one another through it.
    remedy: >-
      See `ibstat` and `sudo dmesg -T | grep -i -E 'mlx5|link down'`. The state `Polling` points to
      the cable, its transceiver or the switch; `Initializing` to the subnet manager. Drain the
      node, and restart multi-node jobs on other nodes.

  port_slow:
    blame: network
    explanation: >-
      A link came up at a lower speed or with fewer lanes, or a bond lost a member. Collectives
      across nodes go at the pace of the slowest link.
    remedy: Compare the rates in `ibstat`. Drain the node, then reseat or replace the port's cable.

  port_in_doubt:
    blame: network
    explanation: >-
      Ports that have not been up since boot may be the compute ports, or spare ones with no cable.
    remedy: >-
      See `ibstat`. If jobs need them, drain the node and check their cables and switch. Either way,
      set `diagnosis.thresholds.network_down.gigabits` to the compute ports' speed.

  port_errors:
    blame: network
    explanation: >-
      A link corrupts packets or drops for moments: probably its cable or a transceiver.
    remedy: >-
      See the counts on the Node dashboard. If they keep rising, drain the node, then clean, reseat
      or replace the port's cable.

  packet_loss:
    blame: network
    explanation: Packets are lost or go unanswered somewhere between this node and another.
    remedy: >-
      Look for a node of the job that is down or has a network finding. If there is none, check the
      switches' ports, and on RoCE their flow control (PFC and ECN).

  reset_required:
    blame: node
    explanation: After a fault, the driver will not use this GPU until it is reset.
    remedy: >-
      End the jobs on it, run `sudo gpuwhy release`, then `sudo nvidia-smi -r -i GPU`. If it comes
      back, keep the output of `sudo nvidia-bug-report.sh` for the vendor.

  drain_and_reset:
    blame: node
    explanation: The GPU has contained a fault, and works with less capacity until it is reset.
    remedy: >-
      Start nothing new on it. When its jobs have finished, run `sudo gpuwhy release`, then `sudo
      nvidia-smi -r -i GPU`.

  reboot_required:
    blame: node
    explanation: After a fault, the driver cannot recover while the node is up.
    remedy: >-
      Drain the node, keep the output of `sudo nvidia-bug-report.sh` for the vendor, and reboot.

  drain_p2p:
    blame: node
    explanation: >-
      The driver can't tell what recovery the GPU needs until traffic between GPUs has stopped.
    remedy: >-
      End the jobs that span this GPU, turn off UVM persistence mode if it is on, and read the GPU
      Recovery Action in `nvidia-smi -q` again.

  recover_imex:
    blame: node
    explanation: >-
      The driver has stopped sharing GPU memory with the other nodes of its NVLink domain.
    remedy: End the jobs that span the domain, and see `systemctl status nvidia-imex` on each node.

  other_recovery:
    blame: node
    explanation: The driver asks for a recovery that is newer than this version of gpuwhy.
    remedy: Read the GPU Recovery Action in `nvidia-smi -q`, and do as it says.

  hot_core:
    blame: node
    explanation: The core is at its temperature limit, so the driver cuts the clock.
    remedy: >-
      Check fans, filters, inlet temperature and coolant flow. Until then, a lower power limit
      (`sudo nvidia-smi -i GPU -pl WATTS`) usually costs less than the throttling.

  hot_memory:
    blame: node
    explanation: The memory is at its temperature limit, so the driver cuts the clock.
    remedy: >-
      Check airflow and the cooler's contact with the memory. If only this GPU is affected, have its
      cooler reseated.

  hot_spot:
    blame: node
    explanation: >-
      The core reads cool, so the heat is probably in the memory or a hot spot that this card does
      not report.
    remedy: >-
      Confirm with `nvidia-smi -q -d PERFORMANCE`. Check the cooler's contact, thermal pads, pump
      and coolant flow; a cool core does not rule heat out.

  power_supply:
    blame: node
    explanation: >-
      The server is forcing the GPU to slow down (its power brake), usually because a power supply
      has failed or is overloaded.
    remedy: >-
      Check the power supplies, their feeds and the BMC's log (`sudo ipmitool sel list`), then the
      GPU's power cables.

  hardware_slowdown:
    blame: node
    explanation: The board has slowed itself without heat, which points to its power delivery.
    remedy: >-
      Check the GPU's power cables and the supply's capacity. If it lasts after a power cycle, keep
      the output of `sudo nvidia-bug-report.sh` for the vendor.

  xid_reset:
    blame: node
    explanation: The GPU is in a state that only a reset clears.
    remedy: >-
      End the jobs on it, run `sudo gpuwhy release`, then `sudo nvidia-smi -r -i GPU`. If it comes
      back, keep the output of `sudo nvidia-bug-report.sh` for the vendor.

  xid_reboot:
    blame: node
    explanation: The GPU cannot recover while the node is up.
    remedy: >-
      Drain the node, keep the output of `sudo nvidia-bug-report.sh` for the vendor, and reboot.

  xid_drain:
    blame: node
    explanation: The hardware has failed in a way that can corrupt results.
    remedy: >-
      Drain the node and run `sudo gpuwhy release`, then `sudo nvidia-smi -r -i GPU`. Resume jobs
      from a checkpoint made before the fault.

  xid_restart_job:
    blame: job
    explanation: One of the job's kernels probably has a bug; the GPU can go on.
    remedy: Restart the job. Suspect the GPU only if different jobs fail on it.

  xid_contained:
    blame: node
    explanation: A hardware error ended one job; the GPU can go on.
    remedy: Restart the job from its last checkpoint.

  xid_job_hit:
    blame: unknown
    explanation: The fault hit one job; the GPU can go on.
    remedy: Restart the job. Suspect the GPU only if different jobs fail on it.

  xid_job_stopped:
    blame: job
    explanation: >-
      A program faulted or was killed, and the driver stopped its work. The GPU is healthy.
    remedy: Nothing needs doing on the node. The job's own log says why it ended.

  xid_investigate:
    blame: node
    explanation: The fault should be checked, but it is not urgent.
    remedy: >-
      Read the lines around it (`sudo dmesg -T | grep -i xid`). If it repeats, keep the output of
      `sudo nvidia-bug-report.sh` for the vendor.

  xid_noted:
    blame: node
    explanation: The driver has handled it, or it only follows from another fault.
    remedy: Nothing needs doing, unless another Xid came with it.
