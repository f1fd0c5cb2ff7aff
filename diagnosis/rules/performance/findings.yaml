# Jobs that run, but more slowly than they could.
# diagnosis/catalogue.py explains each field and trait.

findings:
  nvlink_unused:
    title: A job does not use NVLink
    order: 90
    severities: [warning]
    traits: [wait_symptom, steady_cost, job_wide]
    raised_when: A busy job's GPUs are joined by NVLink, but the links carry no data.
    quiet_when: >-
      Separate jobs; unreadable counters; GPUs on different bridges; the job has used the links
      before.
    hides: [communication_bound, job_slowdown]
    causes: [p2p_disabled, shared_memory_path, socket_path, other_backend]

  communication_bound:
    title: A job's GPUs mostly exchange data
    order: 100
    severities: [warning]
    traits: [slowness, wait_symptom, job_wide]
    raised_when: A job's GPUs spend most of their time exchanging data.
    quiet_when: >-
      They mostly compute, or too few bytes move to explain it. `gpuwhy profile` shows a smaller
      share.
    hides: [job_slowdown]
    causes:
      [p2p_disabled, shared_memory_path, socket_path, gloo_backend, no_p2p, network_path,
       heavy_exchange]

  input_starved:
    title: A job's GPUs wait for input
    order: 110
    severities: [warning]
    traits: [slowness, wait_symptom, slows_node, job_wide]
    raised_when: A job's GPUs compute in short bursts, and mostly wait.
    quiet_when: >-
      A hang or a brief pause; a job that is still starting; notebooks and servers; work outside the
      loader that the job has always done, such as rollouts.
    hides: [job_slowdown]
    causes: [busy_host, slow_input]

  job_slowdown:
    title: A job has slowed down
    order: 115
    severities: [warning]
    traits: [slowness, wait_symptom, job_wide]
    raised_when: >-
      For a minute, steps take at least 25% longer than is usual for the job; or backward passes
      do, if it prints no steps.
    quiet_when: >-
      Warm-up, evaluation, checkpoints, a new epoch or trial; steps that do more, at the same
      throughput; another finding explains the slowdown.
    causes:
      [slow_rank, slower_input, slower_code, shared_gpu, slower_on_gpu, slower_elsewhere, slower_steps]

causes:
  busy_host:
    blame: job
    explanation: The GPU waits for work on the CPU, outside the data loader.
    remedy: Run `sudo gpuwhy profile` to see what a change has gained.

  slow_input:
    blame: job
    explanation: The GPU probably waits for the data loader, the storage or other work on the CPU.
    remedy: Run `sudo gpuwhy profile` to see where the time goes, and what a change has gained.

  slow_rank:
    blame: job
    explanation: >-
      One rank spends more time on the CPU than the others, and a step ends only when every rank has
      finished it.
    remedy: >-
      Read the code at that line, and see what this rank has that the others lack: larger samples,
      extra logging, a slower shard.

  slower_input:
    blame: job
    explanation: >-
      The job waits for its input: the data has become costlier to prepare, or the storage slower.
    remedy: >-
      See what changed at that time: a new shard, a cold cache, another job on the same storage.
      More loader workers or a local copy of the data may help.

  slower_code:
    blame: job
    explanation: Much of each step goes to the job's own code on the CPU, probably more than before.
    remedy: >-
      Read the code at that line for something that grows with the run, such as a list of past
      results, or that a schedule turned on.

  slower_on_gpu:
    blame: unknown
    explanation: >-
      The time goes to work on the GPU or to the exchange between ranks, and gpuwhy sees no fault in
      either.
    remedy: >-
      See whether the job has moved on to longer sequences or larger batches. `sudo gpuwhy
      profile` tells the GPU's work from the exchange.

  slower_elsewhere:
    blame: unknown
    traits: [second_hand]
    explanation: >-
      No rank on this node is busy on the CPU, so a rank on another node, or the network, is
      probably the slow part.
    remedy: >-
      Look on the Job dashboard for the rank that waits least, and run `sudo gpuwhy profile` on its
      node.

  slower_steps:
    blame: unknown
    traits: [second_hand]
    explanation: Nothing that the agent can see explains it.
    remedy: Run `sudo gpuwhy profile` to see where the job's time goes.

  p2p_disabled:
    blame: job
    explanation: >-
      The job has turned NCCL's peer-to-peer transport off (NCCL_P2P_DISABLE or NCCL_P2P_LEVEL), so
      data between GPUs crosses the host.
    remedy: >-
      Remove the setting from the job's environment and /etc/nccl.conf, and restart the job. If it
      was there to avoid a hang, run `gpuwhy doctor` first.

  shared_memory_path:
    blame: job
    explanation: NCCL chose shared memory, so data between GPUs crosses the host.
    remedy: >-
      Let every rank see all of the job's GPUs, in one container; `NCCL_DEBUG=INFO` should then say
      `via P2P`.

  socket_path:
    blame: job
    explanation: NCCL sends data over TCP sockets, its slowest path.
    remedy: >-
      On one node, run the ranks in one container with a shared /dev/shm. Across nodes, check that
      NCCL finds InfiniBand or RoCE: `NCCL_DEBUG=INFO` should say `NET/IB`.

  other_backend:
    blame: job
    explanation: >-
      The ranks probably exchange data through MPI or Gloo on the host instead of NCCL, or exchange
      none.
    remedy: >-
      Run with `NCCL_DEBUG=INFO` and look for `via P2P`. No NCCL lines mean another backend: see
      `horovodrun --check-build`, or the one given to `init_process_group`.

  gloo_backend:
    blame: job
    explanation: The job exchanges its tensors by Gloo, which copies them to the host and over TCP.
    remedy: Use NCCL for tensors on GPUs, with `init_process_group("nccl")`.

  no_p2p:
    blame: node
    explanation: >-
      These GPUs cannot send data directly to one another (no P2P), so gradients cross PCIe and host
      memory at every step.
    remedy: >-
      Compare samples a second, not steps: a step on more GPUs does more. Use the widest slots.
      `gpuwhy profile` says how this job can send less.

  network_path:
    blame: network
    explanation: The job spans nodes, and the exchange between them takes longer than the compute.
    remedy: >-
      Measure the network with nccl-tests, and check for `GDRDMA` with `NCCL_DEBUG=INFO`. `gpuwhy
      profile` says how this job can send less.

  heavy_exchange:
    blame: job
    explanation: >-
      The GPUs talk directly, but the job computes little for each byte that it exchanges.
    remedy: >-
      `gpuwhy profile` says how this job can send less. For a communication benchmark this is
      expected.
