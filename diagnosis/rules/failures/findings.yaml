# Jobs that die, log an error or stop learning.
# diagnosis/catalogue.py explains each field and trait.

findings:
  job_failed:
    title: A job has died
    order: 5
    severities: [warning, critical, info]
    traits: [death, can_end_job, bad_end, job_wide]
    from_events: true
    raised_when: >-
      An exception, signal, exit code or the scheduler ends a job, it vanishes in mid-training, or
      it hangs after an exception. Stays 5 minutes.
    quiet_when: >-
      The job finished, or caught the error and went on; a server or notebook was stopped. Ctrl-C
      and cancellation are `info`.
    hides: [wait_symptom, collective_hang, collective_stall, job_error, memory_growth]
    causes:
      - exception
      - mistake
      - crash
      - small_shm
      - killed
      - host_memory
      - memory_limit
      - worker_died
      - unexplained_exit
      - peer_closed
      - engine_stuck
      - hangup
      - terminated
      - cancelled
      - interrupted
      - time_limit
      - preempted
      - node_failure
      - disk_full
      - quota
      - write_failed
      - storage_unavailable
      - gpu_fault
      - adapter_fault
      - nvswitch_setup
      - out_of_memory
      - memory_fragmented
      - cuda_error
      - nccl_error
      - network_error
      - shared_memory
      - duplicate_gpu
      - mismatched_calls
      - hung_in_driver
      - hung_task
      - left_early
      - ended_first
      - vanished

  job_error:
    title: A job's log reports an error
    order: 70
    severities: [warning, critical]
    traits: [death, can_end_job, bad_end, job_wide]
    from_events: true
    raised_when: >-
      A job's log shows that GPU memory ran out, or a CUDA, NCCL or network error. Stays 5 minutes.
    quiet_when: >-
      Harmless warnings; errors that follow a timeout; an out-of-memory error that the job catches.
    hides: [memory_growth]
    causes:
      - out_of_memory
      - memory_fragmented
      - gpu_setup
      - cuda_error
      - nccl_error
      - network_error
      - peer_closed
      - shared_memory
      - duplicate_gpu
      - mismatched_calls
      - custom_pattern

  loss_diverged:
    title: A job's loss is NaN or infinite
    order: 75
    severities: [warning]
    traits: [bad_end, job_wide]
    raised_when: The loss, as printed or written for TensorBoard, is NaN or infinite three times in a row, over at least 30 seconds.
    quiet_when: One skipped step; a NaN gradient norm with a finite loss; loss scaling.
    causes: [nan_loss, nan_mean]

causes:
  exception:
    blame: job
    explanation: >-
      The job raised an exception. Errors and timeouts on other ranks only follow from it.
    remedy: Fix the exception and run the job again, from its last checkpoint if it has one.

  port_in_use:
    blame: job
    traits: [mistake]
    retry: elsewhere
    explanation: >-
      The job's port is taken by another process: another job, or what is left of an earlier run.
    remedy: >-
      End that process if it is yours, or choose another port (`--master-port`, `MASTER_PORT`). On
      one node, `torchrun --standalone` finds a free one.

  no_such_gpu:
    blame: job
    traits: [mistake, gpu_setup]
    explanation: >-
      The job asked for a GPU that does not exist: it has more ranks than GPUs on this node, or
      chooses a GPU by its global rank.
    remedy: >-
      Start no more ranks (`--nproc-per-node`) than `CUDA_VISIBLE_DEVICES` or the scheduler gives it
      GPUs, and choose each one's by `LOCAL_RANK`, counting from 0.

  no_gpu:
    blame: job
    traits: [mistake, gpu_setup]
    retry: elsewhere
    explanation: The job could see no GPU. Probably it was given none.
    remedy: >-
      Ask for one (`--gres=gpu:1`, `docker run --gpus all`), and check `CUDA_VISIBLE_DEVICES`. If
      `nvidia-smi` fails there too, run `gpuwhy doctor` on the node.

  version_mismatch:
    blame: job
    traits: [mistake, gpu_setup]
    explanation: >-
      A version mismatch: a package or library is missing, or was made for another version of
      PyTorch, CUDA, the driver, the GPU or another package.
    remedy: >-
      See what is installed with `python -m torch.utils.collect_env` and `pip check`. Install
      versions that match, and then rebuild or reinstall compiled extensions.

  missing_module:
    blame: job
    traits: [mistake]
    explanation: >-
      An import failed: the module is not installed in this Python environment, or is not the one
      that the code expects.
    remedy: >-
      Check that the job activates the right environment (`which python`), and install the package
      there. For your own module, check the name, the working folder and `PYTHONPATH`.

  missing_file:
    blame: job
    traits: [mistake]
    explanation: A file or folder that the job needs does not exist where it looked.
    remedy: >-
      Check the path and the job's working folder, and that the file is there on every node and
      inside the container.

  no_access:
    blame: job
    traits: [mistake]
    explanation: The job was denied access to a file or a service.
    remedy: >-
      Check the path's owner and permissions (`namei -l`). For a model hub or a tracker, check that
      the job has your token, and that the token has access.

  service_unavailable:
    blame: job
    traits: [mistake]
    retry: same
    explanation: >-
      A service that the job uses, such as a model hub, was busy or could not be reached. That often
      passes.
    remedy: >-
      Run it again later. If it recurs, check that the node can reach that host, or download the
      files beforehand (`HF_HUB_OFFLINE=1`).

  unknown_argument:
    blame: job
    traits: [mistake]
    explanation: >-
      A function was given an argument that it does not take. If the function is a library's, that
      is probably a version mismatch: the code was written for another release.
    remedy: >-
      Check the argument's spelling, and the library's version (`pip list`) against the one that the
      code asks for. Install that one, or use the argument's new name.

  bad_checkpoint:
    blame: job
    traits: [mistake]
    explanation: The checkpoint does not fit this model or this PyTorch, or is cut short.
    remedy: >-
      Check that the model's settings are those that it was saved with, and its names too (DDP adds
      `module.`). If the file is smaller than the others, use the one before it.

  shape_mismatch:
    blame: job
    traits: [mistake]
    explanation: The shapes of two tensors do not match.
    remedy: >-
      Print each tensor's `.shape` at that line. If earlier steps worked, look at this batch: the
      last one is often smaller (`drop_last=True`), and samples may need padding.

  type_mismatch:
    blame: job
    traits: [mistake]
    explanation: A tensor's type (dtype) does not match what the operation needs.
    remedy: >-
      Print each tensor's `.dtype` at that line, and convert the odd one with `.to(dtype)`. With
      fp16 or bf16 weights, convert the inputs too, or run under `torch.autocast`.

  device_mismatch:
    blame: job
    traits: [mistake]
    explanation: A tensor is on the wrong device, such as the CPU or another rank's GPU.
    remedy: >-
      Print each tensor's `.device` at that line, and move the odd one with `.to(device)`, or with
      `.cpu()` for NumPy. Keep a model's own tensors in `register_buffer`, so that they move with it.

  unused_parameters:
    blame: job
    traits: [mistake]
    explanation: >-
      Some parameters were unused in the last step, so DDP still waits for their gradients.
    remedy: >-
      `TORCH_DISTRIBUTED_DEBUG=DETAIL` names them. Freeze or remove them; if which are used varies,
      give DDP `find_unused_parameters=True`, which costs time.

  different_models:
    blame: job
    traits: [mistake]
    explanation: The ranks gave DDP different models, or one rank was not there to compare its own.
    remedy: >-
      Build the model from the same settings on every rank. If a rank seems to have no parameters,
      it was late or had failed: read its log.

  launch_settings:
    blame: job
    traits: [mistake]
    explanation: >-
      The job's distributed set-up is wrong: its launcher, its numbers of ranks and tasks, or the
      address at which they meet.
    remedy: >-
      Start it with `torchrun`, which sets `RANK`, `LOCAL_RANK` and `MASTER_ADDR`, and call
      `init_process_group` once. Check that its numbers agree with what you asked the scheduler for,
      and that every node knows that address and interface.

  bad_request:
    blame: job
    traits: [mistake]
    explanation: Slurm refused what the job asked for, so its command did not run.
    remedy: >-
      Compare its `--gres`, `--partition`, `--account`, `--mem` and `--time` with what the cluster
      has (`sinfo -o '%P %G %m %l'`). An `srun` can ask for no more than its job was given.

  bad_usage:
    blame: job
    traits: [mistake]
    explanation: The program refused its command line, so nothing ran.
    remedy: >-
      Compare the arguments with its `--help`. In a script, look for an empty variable, or a space
      after a `\`.

  command_not_found:
    blame: job
    traits: [mistake]
    explanation: The job's script ran a command that is not installed, or is not on its `PATH`.
    remedy: >-
      Activate the environment or load the module in the script itself, since a batch job may not
      read `~/.bashrc`. If the name is an option, the line before it lacks its `\`.

  script_error:
    blame: job
    traits: [mistake]
    explanation: The shell could not run the job's script, or a program in it.
    remedy: >-
      Check the script with `bash -n`, and that it is executable (`chmod +x`) and has Unix line
      endings.

  crash:
    blame: job
    retry: same
    traits: [gpu_fault_symptom]
    explanation: >-
      Native code crashed, by a segmentation fault or an abort: usually a bug in an extension, or
      libraries that were built for other versions.
    remedy: >-
      If no line is named, give `gpuwhy scan` the core file too, or run again with
      `PYTHONFAULTHANDLER=1`. Suspect the node only if different jobs crash on it.

  small_shm:
    blame: job
    explanation: >-
      Probably /dev/shm is too small: data loaders pass their batches through shared memory.
    remedy: >-
      Give the container more (`--shm-size=16g`, or an `emptyDir` of medium Memory on /dev/shm), or
      use fewer workers. If /dev/shm is not full, a memory-mapped file shrank or went away.

  killed:
    blame: unknown
    explanation: >-
      Something killed the process without logging why. Most often it is the kernel, when host
      memory (RAM, not GPU memory) has run out.
    remedy: >-
      Look for the out-of-memory killer with `sudo dmesg -T | grep -i 'killed process'`. If it is
      not there, a person or the scheduler sent the signal.

  host_memory:
    blame: job
    explanation: >-
      The job probably ran out of memory on the host (RAM, not GPU memory): the node's own, or its
      share of it. The out-of-memory (OOM) killer then ends a process.
    remedy: >-
      Ask for more (Slurm's `--mem`, the container's limit). Otherwise use fewer data-loader
      workers, look for a leak, and shard checkpoints rather than gathering them on one rank.

  worker_died:
    blame: unknown
    traits: [gpu_fault_symptom]
    explanation: >-
      A worker process died without an error message: it was killed, or crashed in native code.
    remedy: >-
      Read the end of that worker's own log, and `sudo dmesg -T | grep -i 'killed process'` on its
      node.

  unexplained_exit:
    blame: unknown
    traits: [gpu_fault_symptom]
    explanation: A process failed, and these logs do not say why.
    remedy: >-
      Read the end of the job's output, and give `gpuwhy scan` the standard error of every rank at
      once.

  ended_first:
    blame: unknown
    explanation: >-
      A rank ended before the others, and no log that gpuwhy can read says why. It probably failed,
      unless it timed out waiting for another.
    remedy: >-
      Read the end of the job's output. Send it to a file (`2>&1 | tee train.log`), and gpuwhy names
      the exception and its line.

  vanished:
    blame: unknown
    explanation: >-
      The job's processes ended in the middle of training, without a word. Probably they were killed
      or crashed, unless the job stops early by design.
    remedy: >-
      Ask the scheduler why (`sacct -X`, `kubectl describe pod`), and see `sudo dmesg -T | grep -i
      'killed process'`.

  left_early:
    blame: job
    traits: [gpu_fault_symptom]
    explanation: >-
      One rank ended without an error while the others still needed it. Usually it had fewer batches
      than they did, or it alone left the training loop.
    remedy: >-
      Give every rank the same number of batches (`drop_last=True`, or DDP's `join()`), and decide
      on stopping early together.

  engine_stuck:
    blame: unknown
    traits: [gpu_fault_symptom]
    explanation: One device or worker was stuck, and the others waited for it.
    remedy: >-
      Look for an Xid (`sudo dmesg -T | grep Xid`), and for work that only some devices were given.
      If it happens again, run `gpuwhy doctor` while it waits.

  hangup:
    blame: job
    retry: same
    explanation: >-
      The job got a hang-up signal. `nohup` does not protect torchrun, which handles it itself.
    remedy: Start it under `tmux`, `setsid` or the scheduler, and resume from the last checkpoint.

  terminated:
    blame: unknown
    traits: [from_outside, second_hand]
    explanation: >-
      A person, the scheduler or a container runtime told the job to end. In a multi-node job, that
      can follow a failure on another node.
    remedy: >-
      Ask the scheduler why (`sacct -X`, `kubectl describe pod`), and give `gpuwhy scan` the logs of
      every node at once.

  cancelled:
    blame: scheduler
    traits: [on_purpose]
    explanation: Somebody ended the job on purpose. You can ignore the errors that follow.
    remedy: Nothing.

  interrupted:
    blame: job
    traits: [on_purpose]
    retry: same
    explanation: Its user ended the job at the keyboard. You can ignore the errors around it.
    remedy: Nothing.

  time_limit:
    blame: scheduler
    retry: "no"
    traits: [from_outside]
    explanation: >-
      The scheduler ended the job at its time limit (walltime). The errors that follow are not its
      cause.
    remedy: >-
      Ask for more time (`--time`), or save a checkpoint before the end (`--signal=USR1@300`) and
      resume from it.

  preempted:
    blame: scheduler
    explanation: >-
      The scheduler took the job's nodes back, as it does in a preemption. Nothing is wrong with the
      job.
    remedy: Resume from the last checkpoint; `--requeue` does so by itself.

  node_failure:
    blame: node
    explanation: One of the job's nodes stopped answering. It is not the job's code.
    remedy: See why with `sinfo -R`, and restart the job from its last checkpoint without that node.

  quota:
    blame: storage
    explanation: >-
      The user or project is over its quota of space or files. The last checkpoint may be
      incomplete.
    remedy: >-
      See `quota -s` or `lfs quota -h`, free some space, and resume from the last complete
      checkpoint.

  write_failed:
    blame: storage
    explanation: >-
      Writing to storage failed part way: usually the disk is full, a quota is reached, or a network
      file system went away.
    remedy: Check `df -h` and your quota, delete the broken file, and resume from the one before it.

  storage_unavailable:
    blame: storage
    retry: same
    explanation: >-
      A file system is failing or not responding, and whatever uses it fails or hangs. It is not the
      job's code.
    remedy: >-
      Tell whoever runs the storage, with `sudo dmesg -T | grep -iE 'nfs|lustre|I/O error'`. Check
      the last checkpoint before resuming from it.

  hung_task:
    blame: unknown
    explanation: >-
      A process has waited in the kernel for minutes, and cannot be killed until that ends.
    remedy: Read its stack in `sudo dmesg -T`, under 'blocked for more than'.

  hung_in_driver:
    blame: node
    traits: [gpu_fault_symptom]
    explanation: A process has waited in the GPU's driver for minutes. It is not the job's code.
    remedy: Look for an Xid (`sudo dmesg -T | grep Xid`), drain the node, and reboot it.

  adapter_fault:
    blame: network
    explanation: An InfiniBand or RoCE adapter or its link failed, which cuts the node's ranks off.
    remedy: Check the port (`ibstat`, `mlxlink`), its cable and its switch.

  gpu_fault:
    blame: node
    traits: [gpu_fault_symptom]
    explanation: >-
      The GPU's memory or NVLink had an uncorrectable error, or the GPU was lost. It is not your
      code.
    remedy: Restart the job on another node. On this one, run `gpuwhy doctor`.

  nvswitch_setup:
    blame: node
    explanation: >-
      Fabric Manager is not working, or was restarted without a reset of the GPUs. It is not the
      job's code.
    remedy: >-
      End the node's jobs, then reboot; or run `sudo systemctl stop nvidia-fabricmanager`, `sudo
      gpuwhy release`, `sudo nvidia-smi -r` and `sudo systemctl start nvidia-fabricmanager`. Until
      then, `NCCL_NVLS_ENABLE=0` avoids an NVLS error.

  out_of_memory:
    blame: job
    explanation: >-
      The job ran out of GPU memory: its batch, or its model, is too large for the GPU.
    remedy: >-
      Lower the batch size or the sequence length, and accumulate gradients; or use activation
      checkpointing, or shard the model. For a server, shorten its context.

  memory_fragmented:
    blame: job
    explanation: >-
      The job ran out of GPU memory through fragmentation: PyTorch had reserved enough, but in
      pieces that were too small.
    remedy: >-
      Run again with `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or before PyTorch 2.1 with
      `max_split_size_mb:128`. Padding batches to a few sizes helps too.

  gpu_taken:
    blame: job
    traits: [mistake, gpu_setup]
    retry: elsewhere
    explanation: >-
      Another process holds the GPU, or so much of it that the job ran out of GPU memory: another
      job, what is left of an earlier run, or other ranks of this one.
    remedy: >-
      See which with `nvidia-smi`. End it if it is yours, or choose a free GPU
      (`CUDA_VISIBLE_DEVICES`). If it is a rank, call `torch.cuda.set_device(LOCAL_RANK)` first.

  cuda_error:
    blame: job
    traits: [gpu_fault_symptom]
    explanation: >-
      A CUDA call failed: usually a bug in the job, unless the driver logged a GPU error (Xid) at
      the same time.
    remedy: >-
      Look for an Xid (`sudo dmesg -T | grep Xid`). Run again with `CUDA_LAUNCH_BLOCKING=1` to find
      the failing line.

  nccl_error:
    blame: unknown
    traits: [gpu_fault_symptom]
    explanation: An NCCL call failed.
    remedy: Run again with `NCCL_DEBUG=WARN`, and read the first warning of any rank.

  network_error:
    blame: network
    traits: [gpu_fault_symptom, second_hand]
    explanation: >-
      A network connection between ranks failed (InfiniBand, RoCE or Ethernet). The fault may be at
      either end, or between them.
    remedy: >-
      Check that the peer's ranks are alive, then the ports (`ibstat`, `ip link`) and the firewall.

  peer_closed:
    blame: unknown
    traits: [gpu_fault_symptom, echo, second_hand]
    explanation: Another rank ended first. The rank that reports this error is not the cause.
    remedy: >-
      Find the rank that ended first: give `gpuwhy scan` the logs of every rank at once.

  shared_memory:
    blame: job
    explanation: NCCL could not create its shared memory; /dev/shm is probably too small.
    remedy: >-
      Give the container more (`--shm-size=1g`, or an `emptyDir` of medium Memory on /dev/shm).

  duplicate_gpu:
    blame: job
    explanation: Two ranks chose the same GPU.
    remedy: >-
      Call `torch.cuda.set_device(LOCAL_RANK)` before the first collective, and start no more ranks
      than there are GPUs.

  custom_pattern:
    blame: unknown
    explanation: The log matched a pattern in this node's configuration (logs.patterns).
    remedy: Read the log at that line.

  nan_mean:
    blame: job
    explanation: Training has diverged, or only one batch's loss was NaN. The next epoch will tell.
    remedy: Keep the last good checkpoint. If the next epoch starts with NaN too, resume from it.

  nan_loss:
    blame: job
    traits: [mistake]
    explanation: >-
      Training has diverged, and will not recover by itself: probably too high a learning rate, an
      overflow in fp16, or a bad batch.
    remedy: >-
      Stop the job, and resume from a checkpoint made before the loss turned NaN, with a lower
      learning rate, gradient clipping or bf16. Keep that checkpoint from being rotated away.
