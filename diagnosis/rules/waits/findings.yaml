# Ranks that wait for one another, and jobs that have stopped.
# diagnosis/catalogue.py explains each field and trait.

findings:
  node_silent:
    title: A node has gone silent
    order: 35
    severities: [critical]
    traits: [of_the_hub, job_wide, stops_steps, can_end_job, bad_end]
    raised_when: >-
      Neither Prometheus nor the hub gets an answer from a node: after a minute if a job that ran
      there waits or has died, and else after 3. Only the hub raises it.
    quiet_when: The agent restarts; Prometheus no longer lists the node, and no job waits for it.
    causes: [node_down]

  collective_stall:
    title: A job's log says that ranks are waiting
    order: 40
    severities: [critical, warning]
    traits: [collective_wait, stops_steps, death, can_end_job, job_wide]
    from_events: true
    raised_when: >-
      A job's log reports a stall or a timeout. A `warning` for 10 minutes if the late rank is
      working, and for 5 if it pauses.
    quiet_when: The text was in the log before the agent or the job started.
    hides: [wait_symptom, collective_hang, network_down]
    causes:
      - blockage
      - rank_stuck
      - rank_working
      - rank_overdue
      - rank_exited
      - remote_rank
      - earlier_fault
      - startup_wait
      - mismatched_calls
      - port_down
      - iommu
      - acs
      - false_p2p
      - link_down
      - unknown_wait

  collective_hang:
    title: A job is hung in a collective
    order: 50
    severities: [critical]
    traits: [hang, collective_wait, stops_steps, bad_end, job_wide]
    raised_when: >-
      Ranks wait for one another: within 15 s if their calls differ, 30 s for a deadlock, a minute
      with no proof, and 5 minutes for a rank that sleeps or retries.
    quiet_when: >-
      Data still moves; the job has paused like this before; the late rank works or only pauses
      (`straggler`), or is on another node; the job has finished and uploads; idle servers.
    hides: [wait_symptom, leftover_process, network_down]
    causes:
      - blockage
      - rank_left
      - endless_loop
      - mismatched_calls
      - silent_stall
      - rank_stuck
      - rank_overdue
      - rank_exited
      - remote_rank
      - startup_wait
      - port_down
      - iommu
      - acs
      - false_p2p
      - link_down
      - all_waiting

  collective_mismatch:
    title: A job's ranks disagreed in a collective, and it went on
    order: 52
    severities: [critical]
    traits: [job_wide]
    raised_when: >-
      Ranks passed different sizes or types to one collective, and the job went on with wrong data.
      Lasts until the job ends.
    quiet_when: >-
      Calls whose sizes may differ, such as `all_to_all`; a mismatch that hangs (`collective_hang`).
    causes: [mismatched_data]

  job_stuck:
    title: A job is stuck on one line
    order: 55
    severities: [warning]
    traits: [hang, stops_steps, bad_end, wait_symptom, job_wide]
    raised_when: >-
      A process that no rank waits for, or a notebook's cell, stays on one line for 2 minutes and
      gets nothing done; 5 minutes if it sleeps or retries.
    quiet_when: >-
      Idle notebooks, servers and pools; a prompt or debugger; the job has paused like this before.
    hides: [job_idle, input_starved, job_slowdown]
    causes: [blockage, stuck_at_exit, process_stuck]

  job_idle:
    title: A job holds GPUs and does nothing
    order: 60
    severities: [warning, critical, info]
    traits: [wait_symptom, job_wide]
    raised_when: >-
      A job that had used its GPUs leaves them idle, and logs nothing, for 10 minutes. A suspended
      job is `info` until then.
    quiet_when: >-
      Notebooks and servers between requests. A single process without a launcher is `info`.
    causes: [silent_stall, idle_holder, job_suspended]

  straggler:
    title: One rank slows down its whole job
    order: 80
    severities: [warning, info]
    traits: [slowness, wait_symptom, slows_node, job_wide]
    raised_when: >-
      One GPU is much slower than the job's others, or they wait while its rank works, sleeps or
      retries, or is late for half of every step.
    quiet_when: All of the job's GPUs are equally slow; the job has paused like this before.
    hides: [job_slowdown, clocks_limited, communication_bound, input_starved, nvlink_unused]
    causes:
      - power_limit
      - locked_clocks
      - unexplained_clocks
      - shared_gpu
      - rank_working
      - uneven_work
      - slow_rank
      - endless_loop
      - blockage
      - remote_rank
      - startup_wait
      - slow_or_hung

causes:
  node_down:
    blame: node
    explanation: >-
      The node is down, frozen or cut off from the network. If its jobs go on, only its agent has
      stopped.
    remedy: >-
      Try to log in to it. If you can't, drain it, look at its console, and restart the job on other
      nodes. If you can, run `systemctl status gpuwhy` and `gpuwhy doctor` there.

  mismatched_data:
    blame: job
    explanation: >-
      Every rank must pass as many values as the others, and of one type. NCCL does not check that,
      so the result is garbage, and memory beside it may have been overwritten.
    remedy: >-
      Distrust what the job has produced since. Pad the tensors at that line to one size, or use
      `all_gather_object`, and restart from an earlier checkpoint. `TORCH_DISTRIBUTED_DEBUG=DETAIL`
      turns such a call into an error.

  stale_extension_lock:
    blame: job
    traits: [from_stack, blockage]
    explanation: >-
      PyTorch builds an extension under a lock file, and nothing on this node is building it. A
      build that was killed leaves that file behind, and every later run waits for it.
    remedy: >-
      Unless another node is building it, delete the file `lock` in the extension's folder under
      `~/.cache/torch_extensions` or `TORCH_EXTENSIONS_DIR`. If the job then fails, delete that
      folder and restart it.

  stuck_kernel:
    blame: job
    traits: [from_stack, blockage]
    explanation: >-
      A kernel that was queued at or before that line has not returned: an endless loop in a custom
      or Triton kernel, or a library that waits on the GPU for another rank.
    remedy: >-
      Restart the job with `CUDA_LAUNCH_BLOCKING=1`, so that it stops on the line that launches the
      kernel. Look for an Xid in `sudo dmesg -T` too.

  blocked_on_lock:
    blame: job
    traits: [from_stack, blockage]
    explanation: >-
      It is waiting for a lock, queue or event. If nothing is at work to release it, that is a
      deadlock, a thread that died, or a lock that was held when a worker was forked.
    remedy: >-
      Read the code at that line, and find what should release it. If that will not happen, restart
      the job from its last checkpoint.

  blocked_in_loader:
    blame: job
    traits: [from_stack, blockage]
    explanation: Its data loader returns no batch, and the loader's workers are idle.
    remedy: >-
      Run with `num_workers=0` to see where loading stops, and give the DataLoader a `timeout`. If
      it stops only with workers, start them with `multiprocessing_context='spawn'`.

  blocked_on_file:
    blame: storage
    traits: [from_stack, blockage]
    explanation: >-
      A file operation does not return, so the disk or the file server has probably stopped
      answering.
    remedy: >-
      Look for `not responding` and I/O errors in `sudo dmesg -T`, and check the server of that
      mount. The job goes on by itself if the storage comes back.

  blocked_on_socket:
    blame: job
    traits: [from_stack, blockage]
    explanation: >-
      It waits for a service that sends nothing: a logger, a data store or a download.
    remedy: >-
      Check the service that the line calls, and give the call a timeout. If no answer comes,
      restart the job from its last checkpoint.

  blocked_on_process:
    blame: job
    traits: [from_stack, blockage]
    explanation: >-
      It waits for another process, which sleeps itself, or for a pipe that nobody reads or writes.
    remedy: >-
      See what that process waits for: input, a password, or a reader for its output. Ending it may
      let the job go on.

  rank_sleeping:
    blame: job
    traits: [from_stack, blockage]
    explanation: It is sleeping, or polling for something that has not happened.
    remedy: >-
      Read the code at that line to see what it waits for. If that will never happen, restart the
      job.

  rank_stopped:
    blame: unknown
    traits: [from_stack, blockage]
    explanation: >-
      Someone has stopped the process, with a signal such as SIGSTOP or Ctrl-Z, or a debugger.
    remedy: Detach the debugger, or after a signal run `kill -CONT PID`, and the job goes on.

  rank_at_prompt:
    blame: job
    traits: [from_stack, blockage]
    explanation: >-
      It waits for a person to type: a `breakpoint()` or `input()` in the code, or a library that
      asks for a login.
    remedy: >-
      Answer in the job's terminal (`c` leaves a debugger). If it has none, take the line out and
      restart the job; `PYTHONBREAKPOINT=0` skips every `breakpoint()`.

  rank_left:
    blame: job
    traits: [from_stack, rank_leaving]
    explanation: >-
      The rank has left its training loop before the others: it had fewer batches, stopped early by
      itself, or raised an exception.
    remedy: >-
      Read the last lines that it wrote. Give every rank the same number of batches (`drop_last`, or
      DDP's `join()`), and make them all decide together when to stop.

  endless_loop:
    blame: job
    traits: [from_stack]
    explanation: >-
      The rank keeps running Python in one function, without using the GPU or the disk: probably an
      endless loop, or else a very long computation.
    remedy: Read the loop at that line. If it cannot end, restart the job.

  all_waiting:
    blame: unknown
    explanation: >-
      Every rank is inside a collective and none finishes: they called different collectives, or the
      connection between them is broken.
    remedy: >-
      Compare the ranks' stacks (`sudo gpuwhy stacks`). Restart with
      `TORCH_DISTRIBUTED_DEBUG=DETAIL` to catch mismatched calls, and `NCCL_DEBUG=INFO`.

  slow_or_hung:
    blame: unknown
    explanation: >-
      Every rank is inside a collective that crosses the network, which is very slow or has broken.
    remedy: >-
      See whether the job's nodes still send data: `watch ip -s link`. `NCCL_DEBUG=INFO` shows which
      interface NCCL chose.

  silent_stall:
    blame: job
    traits: [second_hand]
    explanation: >-
      The ranks are probably waiting for one another on the CPU, which Gloo does silently, or the
      job has finished and does not exit.
    remedy: Compare the ranks' stacks (`sudo gpuwhy stacks`), then restart or end the job.

  idle_holder:
    blame: job
    explanation: The job has finished, waits for something, or is in a long phase without the GPU.
    remedy: Ask its user, or look with `sudo gpuwhy stacks`. Ending it frees the GPU.

  job_suspended:
    blame: unknown
    explanation: >-
      A person or the scheduler has stopped every rank, with a signal such as SIGSTOP or with
      `scontrol suspend`. The job keeps its GPUs, which may still look busy.
    remedy: >-
      Resume it in the way that it was stopped: `fg` in its terminal, `scontrol resume`, or `kill
      -CONT PID`.

  unknown_wait:
    blame: unknown
    traits: [second_hand]
    explanation: >-
      The log does not say which rank the others waited for. The ranks that report a timeout were
      only waiting.
    remedy: >-
      Give `gpuwhy scan` the logs of every rank at once. With `TORCH_NCCL_DESYNC_DEBUG=1`, PyTorch
      names the late rank next time.

  earlier_fault:
    blame: unknown
    explanation: An error came first, and the timeouts follow from it.
    remedy: Fix that first error, then restart the job.

  startup_wait:
    blame: unknown
    traits: [second_hand]
    explanation: >-
      Not every rank has joined at start-up: one is slow to start, has crashed, or cannot reach the
      master.
    remedy: >-
      Check that every node started its ranks, with the same MASTER_ADDR, MASTER_PORT and
      WORLD_SIZE, and that no firewall blocks the port.

  shared_gpu:
    blame: scheduler
    explanation: Another process is using the same GPU.
    remedy: Find it with `nvidia-smi`, and move it or the job to a free GPU.

  uneven_work:
    blame: job
    explanation: >-
      This rank probably has more to do than the others: larger inputs, an extra stage or extra
      logging.
    remedy: Compare batch sizes and sequence lengths across ranks, then profile this one.

  stuck_at_exit:
    blame: job
    explanation: >-
      The program has ended or raised an exception, but a thread or a child process keeps it alive,
      and it keeps its GPU.
    remedy: >-
      Read the last lines that it wrote, then end it (`kill PID`). Make its background threads
      daemons, or stop them before it exits.

  process_stuck:
    blame: unknown
    explanation: >-
      The process waits inside native code, or for something that cannot be seen from outside.
    remedy: >-
      Get its native stack, which pauses the job for a moment: `sudo gdb -batch -ex bt --pid PID`.
      If it does not move, restart the job.

  rank_stuck:
    blame: job
    explanation: >-
      One rank has not joined the collective: probably it is blocked in data loading or on a lock,
      or took a different branch. The ranks that report a timeout were only waiting for it.
    remedy: >-
      See where the rank stands with `sudo gpuwhy stacks`; if it has ended, read the last lines that
      it wrote. Then restart the job from its last checkpoint.

  rank_working:
    blame: job
    explanation: >-
      The late rank is working: it is probably evaluating, saving a checkpoint or compiling while
      the others wait.
    remedy: >-
      Nothing is broken yet. To win the time back, spread evaluation over all ranks and save
      checkpoints in the background.

  rank_overdue:
    blame: job
    explanation: >-
      The late rank is still busy, but for longer than evaluation or a checkpoint should take. It
      may be in an endless loop or on very slow storage.
    remedy: >-
      See where the rank stands with `sudo gpuwhy stacks`, twice. If it moves on, let it finish; if
      not, restart the job.

  rank_exited:
    blame: unknown
    traits: [rank_leaving]
    explanation: A rank has exited or was killed, and the others wait for it.
    remedy: >-
      Read the end of that rank's log, and `sudo dmesg -T | grep -i 'killed process'` for the
      kernel's out-of-memory killer. Then restart the job.

  remote_rank:
    blame: unknown
    traits: [second_hand]
    explanation: >-
      The late rank is on another node, where it may be working or stuck, or the network between
      the nodes is down.
    remedy: >-
      Find the rank that is not waiting: give the job's id to `gpuwhy doctor` on a login node, or run
      that on the job's other nodes. If all are waiting, check the network (`ibstat`).

  mismatched_calls:
    blame: job
    explanation: >-
      Ranks called different collectives, or with different sizes, or in a different order.
    remedy: >-
      Look for code that only some ranks run, uneven numbers of batches, or groups that the ranks
      use in different orders.
      `TORCH_DISTRIBUTED_DEBUG=DETAIL` names the first mismatch.
