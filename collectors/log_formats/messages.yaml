# Messages that one line tells in full. `Row` in patterns.py explains the fields, and the names
# that a regex may give its groups. A test reads each example.

# Waits.
- example: "Timed out initializing process group in store based barrier on rank: 3, for key: k (world_size=8"
  anchors: ["Timed out "]
  regex: 'Timed out initializing process group in store based barrier on rank:? (?P<rank>\d{1,7})(?:.{0,200}?\(world_size=(?P<world>\d{1,7}))?'
  event: stall pytorch store_barrier
  startup: true
- example: "Timed out after 901 seconds waiting for clients. 1/2 clients joined."
  anchors: ["Timed out "]
  regex: 'Timed out after (?P<seconds>\d{1,18}) seconds waiting for clients\.'
  event: stall pytorch store_timeout
  startup: true
- example: "RuntimeError: Socket Timeout"
  anchors: ["Error: "]
  regex: '(?:Runtime|DistStore|DistNetwork|Timeout)Error: (?:Socket Timeout|connect\(\) timed out|Timeout waiting for key: |Wait timeout)'
  event: stall pytorch store_timeout
  startup: true
- example: "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError"
  anchors: ["RendezvousTimeout"]
  regex: '(?:rendezvous\.api\.|(?<=: )|(?<=\]:))RendezvousTimeoutError(?=:|\s{0,8}$)'
  event: stall pytorch rendezvous_timeout
  startup: true
- example: "Timed out waiting for tasks to start. Please check"
  anchors: ["Timed out "]
  regex: 'Timed out waiting for (?:tasks to start|[\w -]{1,60}\. Please check connectivity betw)'
  event: stall horovod rendezvous_timeout
  startup: true
- example: "[PG 0 Rank 2] Timeout at NCCL work: 6, last enqueued NCCL work: 6"
  anchors: ["Timeout at "]
  regex: 'Timeout at NCCL work: (?P<sequence>\d{1,18}), last enq'
  event: stall pytorch watchdog_timeout
- example: "ProcessGroupNCCL's watchdog got stuck for 480 seconds"
  anchors: ["got stuck for", "Heartbeat monitor"]
  regex: 'watchdog got stuck for (?P<seconds>\d{1,9}) ?s|Heartbeat monitor timed out!'
  event: stall pytorch watchdog_stuck
- example: "Rank 2 successfully reached monitoredBarrier, but received errors"
  anchors: ["monitoredBarrier"]
  regex: 'Rank (?P<rank>\d{1,7}) (?:successfully reached monitoredBarrier, but|timed out in monitored)'
  event: stall gloo monitored_barrier
- example: "[unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete"
  anchors: ["Timed out ", "pair.cc:", "caused pair closure", "Error: "]
  regex: 'Timed out waiting (?P<milliseconds>\d{1,18}) ?ms for (?:recv|send) operation|pair\.cc:\d{1,5}\] (?:Read|Write) timeout|Application timeout caused pair closure|RuntimeError: Operation timed out!'
  event: stall gloo gloo_timeout

# Faults of memory, CUDA, NCCL and the network.
- example: "CUDA out of memory. Tried to allocate 2.00 GiB."
  anchors: ["ut of memory", "OOM when allocating"]
  regex: '(?:CUDA|HIP) out of memory\. Tried to allocate|Error: CUDA out of memory|OOM when allocating tensor with shape|RESOURCE_EXHAUSTED: Out of memory'
  event: error pytorch out_of_memory
- example: "NCCL error in: ProcessGroupNCCL.cpp:1691, invalid usage"
  anchors: ["CL error", "CL Error"]
  regex: 'NCCL [Ee]rror(?: in: \S{1,300}:\d{1,6},| \d{1,2}:|:) (?:unhandled|internal|invalid)'
  event: error pytorch nccl_error
- example: "NCCL error: remote process exited or there was a network error"
  anchors: ["CL error", "CL Error"]
  regex: 'NCCL [Ee]rror(?: in: \S{1,300}:\d{1,6},| \d{1,2}:|:) remote'
  event: error pytorch peer_closed
- example: "NCCL communicator was aborted on rank 3."
  anchors: ["communicator was aborted"]
  regex: 'NCCL communicator was aborted on rank (?P<rank>\d{1,7})\.(?!.{0,200}(?:WorkNCCL|timeout))'
  event: error pytorch nccl_error
- example: "ncclAllReduce failed: unhandled system error"
  anchors: [" failed: "]
  regex: 'nccl[A-Z]\w{1,30} failed: (?:unhandled \w{4,6} error|internal|invalid)'
  event: error horovod nccl_error
- example: "ncclAllReduce failed: remote process exited"
  anchors: [" failed: "]
  regex: 'nccl[A-Z]\w{1,30} failed: remote process'
  event: error horovod peer_closed
- example: "uncaught exception: cudaMalloc failed: out of memory"
  anchors: [" failed: "]
  regex: 'uncaught exception: cuda[A-Z]\w{1,40} failed: out of memory'
  event: error horovod out_of_memory
- example: "uncaught exception: cudaEventQuery failed: an illegal memory access"
  anchors: [" failed: "]
  regex: 'uncaught exception: cuda[A-Z]\w{1,40} failed: (?!out of memory|driver shutting down)'
  event: error horovod cuda_error
- example: "failed to query event: CUDA_ERROR_LAUNCH_FAILED: unspecified launch failure"
  anchors: ["CUDA_ERROR_"]
  regex: '(?:: |["''])CUDA_ERROR_(?:LAUNCH_FAILED|LAUNCH_TIMEOUT|ILLEGAL_\w{1,20}|MISALIGNED_ADDRESS|ASSERT|HARDWARE_STACK_ERROR|(?:ECC|NVLINK)_UNCORRECTABLE)(?:: | ::|["'']?\s{0,8}$)'
  event: error xla cuda_error
- example: "[pair.cc:534] Connection closed by peer [10.0.0.1]:40312"
  anchors: ["by peer", "pair.cc:"]
  regex: 'Connection closed by peer \[[\w.:%]{1,64}\]|(?:Read error|writev) \[[\w.:%]{1,64}\]:\d{1,5}: Connection reset by peer|pair\.cc:\d{1,5}\] Socket (?:unexpectedly )?closed'
  event: error gloo peer_closed
- example: "[enforce fail at pair.cc:446] op.preamble.length <= op.nbytes. 400 vs 40"
  anchors: ["pair.cc:", "collective mismatch"]
  regex: 'pair\.cc:\d{1,5}\] op\.(?:preamble\.length <= op\.nbytes|nread == op\.preamble\.nbytes)|Is there a distributed collective mismatch'
  event: error gloo mismatched_collective
- example: "Detected mismatch between collectives on ranks. Rank 0 is running"
  anchors: ["mismatch between coll"]
  regex: 'Detected mismatch between collectives on ranks\.'
  event: error pytorch mismatched_collective
- example: "Gloo connectFullMesh failed with [pair.cc:144] no error"
  anchors: ["connectFullMesh"]
  regex: 'Gloo connectFullMesh failed with(?!.{0,200}imed out wait)'
  event: error gloo network_error
- example: "torch.distributed.DistNetworkError: Connection reset by peer"
  anchors: ["Error: "]
  regex: 'DistNetworkError: (?:Connection reset|[Ff]ailed to recv|Brok)'
  event: error pytorch peer_closed
- example: "UCX  ERROR send failed: Connection reset by remote peer"
  anchors: ["UCX  ERROR"]
  regex: 'UCX  ERROR .{0,200}?Connection reset by remote peer'
  event: error ucx peer_closed
- example: "ib_mlx5_log.c:171  Transport retry count exceeded on mlx5_0:1/IB"
  anchors: ["ib_mlx5_log", "UCX  ERROR"]
  regex: 'ib_mlx5_log\.c:\d{1,5} {1,4}(?:UCX  ERROR )?[A-Za-z/ ]{4,40} on mlx5_|UCX  ERROR .{0,200}?(?:Endpoint timeout|Destination is unreachable|ibv_\w{1,30}\(.{0,200}fail)'
  event: error ucx network_error
- example: "mlx5: oak-01: got completion with error:"
  anchors: ["got completion w"]
  regex: 'mlx5: [\w.-]{1,100}: got completion with error'
  event: error nccl network_error
- example: "Libfabric EFA provider has encountered an internal error"
  anchors: ["Libfabric EFA"]
  regex: 'Libfabric EFA provider has encountered an internal error'
  event: error nccl network_error

# Launchers: a process has ended. The line's own rank is that of whoever noticed.
- example: "failed (exitcode: -9) local_rank: 1 (pid: 4101) of binary: python"
  anchors: ["(exitcode: "]
  regex: 'failed \(exitcode: (?P<status>-?\d{1,3})\) local_rank: (?P<local_rank>\d{1,7}) \(pid: (?P<pid>\d{1,9})'
  event: failure pytorch exit
- example: "Sending process 4101 closing signal SIGTERM"
  anchors: ["closing signal"]
  regex: 'Sending process (?P<pid>\d{1,9}) closing signal'
  event: notice pytorch rank_stopped
- example: "Unable to shutdown process 4101 via 15, forcefully exiting via 9"
  anchors: ["forcefully exit"]
  regex: 'Unable to shutdown process (?P<pid>\d{1,9}) via'
  event: notice pytorch rank_stopped forced
# The `--local_rank` before it is merely that of the last command that DeepSpeed started.
- example: "['python', 'train.py', '--local_rank=7'] exits with return code = 1"
  anchors: ["return code = "]
  regex: 'exits with return code = (?P<status>-?\d{1,3})'
  event: failure launcher exit
- example: "[rank: 3] Child process with PID 4101 terminated with code 1. Forcefully terminating"
  anchors: ["terminated with "]
  regex: '(?:\[rank: (?P<rank>\d{1,7})\] )?Child process with PID (?P<pid>\d{1,9}) terminated with code (?P<status>-?\d{1,3})'
  event: failure launcher exit
- example: "mpirun noticed that process rank 2 with PID 0 on node oak exited on signal 11"
  anchors: ["on signal"]
  regex: 'noticed that process rank (?P<rank>\d{1,7}) with PID (?P<pid>\d{1,9}) on node \S{1,100} exited on signal (?P<signal>\d{1,2})'
  event: failure launcher exit
- example: "train.sh: line 9: 4101 Killed                  python train.py"
  anchors: ["Killed", "Hangup", "Segmentation fault", "Bus error", "Illegal instruction", "point exception", "defined signal"]
  regex: '(?:^|(?<=\])|line \d{1,6}: {1,8}(?P<pid>\d{1,9}) |^\[\d{1,3}\][+-]? {1,8}(?:\d{1,9} )?)(?P<signal>Killed|Hangup|Segmentation fault|Bus error|Illegal instruction|Floating[ -]point exception|User defined signal [12])(?: {1,24}\(core dumped\)|  |\s*$)'
  event: failure shell exit
  not_after: [shutdown]
- example: "Aborted (core dumped)"
  anchors: ["core dumped"]
  regex: '(?:^|line \d{1,6}: {1,8}(?P<pid>\d{1,9}) )(?P<signal>Aborted) {1,24}\(core dumped\)'
  event: failure shell exit
# A script also ends its own helpers this way, so a command that is named must be a job's.
- example: "train.sh: line 9: 4101 Terminated              python train.py"
  anchors: ["Terminated"]
  regex: '(?:^|(?<=\])|line \d{1,6}: {1,8}(?P<pid>\d{1,9}) |^\[\d{1,3}\][+-]? {1,8})(?P<signal>Terminated)(?:\s*$|  (?!.{0,200}(?:serve|tensorboard|monitor)).{0,200}?(?i:python|torchrun|accelerate|deepspeed|srun|mpirun|train|\$\{?(?:py|cmd|launch|run)))'
  event: failure shell exit
  not_after: [shutdown]
- example: "make: *** [Makefile:4: train] Terminated"
  anchors: ["Killed", "Hangup", "Segmentation fault", "Terminated"]
  regex: '^make(?:\[\d\])?: \*\*\* \[[^\]]{1,200}\] (?P<signal>Killed|Hangup|Segmentation fault|Terminated)'
  event: failure shell exit
  not_after: [shutdown]
- example: "[1]    4101 segmentation fault (core dumped)  python train.py"
  anchors: ["  python", "  torchrun"]
  regex: '(?:^\[\d{1,3}\] [ +-]{1,4}(?P<pid>\d{1,9})|\bzsh:) (?P<signal>killed|terminated|hangup|segmentation fault|bus error)(?: \(core dumped\))?  '
  event: failure shell exit
  not_after: [shutdown]
# Ray's driver and Intel's runtime catch the signal, and say so. Ray's workers have a prefix.
- example: "*** SIGTERM received at time=1761000450 on cpu 3 ***"
  anchors: [" received at ", "forrtl: "]
  regex: '(?:(?:^|(?<=s\])|(?<=it\]))\*\*\* (?=SIGTERM received at )|forrtl: error \(78\): process killed \()(?P<signal>SIGTERM)'
  event: failure shell exit
  not_after: [shutdown]
- example: "Exited with exit code 1."
  anchors: ["with exit code"]
  regex: '^Exited with exit code (?P<status>\d{1,3})\.'
  event: failure launcher exit
- example: "Caught signal 11 (Segmentation fault: address not mapped to object"
  anchors: ["Segmentation fault", "Bus error"]
  regex: '(?:Caught signal \d{1,2} \(|\] Signal: )(?P<signal>Segmentation fault|Bus error)'
  event: failure launcher crash
  of_writer: true
- example: "*** SIGSEGV received at time=1761000450 on cpu 3 ***"
  anchors: [" received at "]
  regex: '\*\*\* (?P<signal>SIGSEGV|SIGBUS|SIGILL|SIGFPE) received at '
  event: failure launcher crash
  of_writer: true

# The job was told to end.
- example: "Received Signals.SIGHUP death signal, shutting down workers"
  anchors: ["death signal"]
  regex: 'Received (?:Signals\.)?(?P<signal>\d{1,2}|SIG[A-Z]{2,6}) death signal'
  event: failure pytorch stop
- example: "[launch.py:324:sigkill_handler] Main process received SIGTERM, exiting"
  anchors: ["received SIG"]
  regex: 'Main process received (?P<signal>SIG[A-Z]{2,6}), exiting'
  event: failure launcher stop
- example: "[rank: 0] Received SIGTERM: 15"
  anchors: ["Received SIG"]
  regex: '\] Received (?P<signal>SIGTERM): 15'
  event: failure python stop
# A trainer's own handler. A server that is stopped has nothing to save.
- example: "Caught SIGTERM: saving a checkpoint before exiting"
  anchors: ["SIGTERM"]
  regex: '(?i:\b(?:received|caught|got) (?:signal )?|(?=SIGTERM (?:received|caught)))(?P<signal>SIGTERM)\b(?=.{0,80}(?i:\bsav(?:e|ing)\b|checkpoint))'
  unless_prefix: '(?i)\b(?:if|when|once|on|after|print)\b'
  event: failure python stop
- example: "Detected KeyboardInterrupt, attempting graceful shutdown ..."
  anchors: ["nterrupt", "training early"]
  regex: '(?:Detected|Caught|Received|[Gg]ot) KeyboardInterrupt(?!["''])|(?<!["''])\bKeyboard ?[Ii]nterrupt(?:ion|ed)?(?:[.!] | (?:received|caught|detected))|(?<!["''])\b(?:Training |Run )?(?:was )?[Ii]nterrupted by (?:the )?(?:user|keyboard|Ctrl)|^Exiting from training early|^(?:\^C)*KeyboardInterrupt:?\s{0,8}$'
  unless_prefix: '(?i)\b(?:if|when|be|on|unless|except|raise|print)\b'
  event: failure python stop interrupted
- example: "srun: sending Ctrl-C to StepId=77120.0"
  anchors: ["Ctrl-C", "control-C"]
  regex: 'srun: sending Ctrl-C to |program aborting due to control-C'
  event: failure launcher stop interrupted
- example: "srun: error: Node failure on oak-07"
  anchors: ["srun: error"]
  regex: 'srun: error: Node failure on (?P<subject>[\w.,\[\]-]{1,100})'
  event: failure slurm stop node_failure
- example: "=>> PBS: job killed: walltime 3612 exceeded limit 3600"
  anchors: ["PBS: job", "TERM_"]
  regex: 'PBS: job killed: walltime |\bTERM_RUNLIMIT: job'
  event: failure launcher stop time_limit
- example: "TERM_PREEMPT: job killed after preemption."
  anchors: ["TERM_"]
  regex: '\bTERM_PREEMPT: job'
  event: failure launcher stop preempted
- example: "TERM_OWNER: job killed by owner."
  anchors: ["TERM_"]
  regex: '\bTERM_OWNER: job'
  event: failure launcher stop cancelled

# Host memory and storage.
- example: "slurmstepd: error: Detected 1 oom_kill event in StepId=77120.batch."
  anchors: ["kill event", "memory limit", "OOMKilled"]
  regex: 'Detected \d{1,6} oom[_-]kill event|Exceeded (?:job|step) memory limit(?! at some)|(?:Job|Step|StepId=)[ \w.]{1,40} exceeded (?:\w{1,8} )?memory limit|Reason: {1,24}OOMKilled'
  event: failure slurm complaint host_memory
  fatal: true
- example: "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit."
  anchors: ["PBS: job", "TERM_"]
  regex: 'PBS: job killed: [pv]?mem |\bTERM_MEMLIMIT: job'
  event: failure launcher complaint host_memory
  fatal: true
- example: "2 Workers (tasks / actors) killed due to memory pressure (OOM)"
  anchors: ["memory pressure"]
  regex: '\b[1-9]\d{0,5} Workers \(tasks / actors\) killed due to memory p'
  event: failure launcher complaint host_memory
- example: "ERROR: Unexpected bus error encountered in worker."
  anchors: ["Unexpected bus"]
  regex: 'Unexpected bus error encountered in worker'
  event: failure pytorch complaint small_shm
  of_writer: true
- example: "tee: train.log: No space left on device"
  anchors: ["No space left"]
  regex: 'No space left on device'
  unless_prefix: 'shm|</torch_|\wError: |inotify|watch'
  event: failure shell complaint disk_full
  of_writer: true
  trouble: false
- example: "tee: train.log: Disk quota exceeded"
  anchors: ["quota exceeded"]
  regex: 'Disk quota exceeded'
  unless_prefix: 'shm|</torch_|\wError: |inotify|watch'
  event: failure shell complaint quota
  of_writer: true
  trouble: false

# Servers and runtimes. As they shut down, they report the workers that they have ended.
- example: "INFO:     Shutting down"
  anchors: ["Shutting down", "Terminating local", "process exited", "Gracefully exiting"]
  regex: 'INFO: {1,8}Shutting down\s{0,8}$|Shutting down (?:FastAPI HTTP server|Ray distributed executor)|Terminating local vLLM worker|Parent process exited, terminating worker|Gracefully exiting\.\.\. '
  marks: shutdown
  trouble: false
- example: "Processed prompts: 100%|##########| 8/8 [00:02<00:00,  3.55it/s]"
  anchors: ["prompts: 100%"]
  regex: 'Processed prompts: 100%'
  marks: batch_done
  trouble: false
# SIGTERM is how Python ends vLLM's workers as a script exits.
- example: "Worker proc VllmWorker-2 died unexpectedly (exit code: -9), shutting down executor."
  anchors: [" died"]
  regex: 'Worker proc \w{1,40}-(?P<rank>\d{1,7}) died unexpectedly \(exit code: (?!-15)(?P<status>-?\d{1,3})\)'
  event: failure launcher exit
  not_after: [shutdown]
- example: "Worker proc VllmWorker-2 died unexpectedly, shutting down executor."
  anchors: [" died"]
  regex: 'Worker proc \w{1,40}-(?P<rank>\d{1,7}) died unexpectedly(?! \(exit code: -?\d)'
  event: failure launcher exit died
  not_after: [shutdown]
- example: "Worker VllmWorkerProcess pid 4413 died, exit code: -9"
  anchors: [" died"]
  regex: 'Worker \w{1,40} pid (?P<pid>\d{1,9}) died, exit code: (?!-15)(?P<status>-?\d{1,3})'
  event: failure launcher exit
  not_after: [shutdown]
- example: "Engine core proc EngineCore_DP0 died unexpectedly, shutting down client."
  anchors: [" died"]
  regex: 'Engine core proc \w{1,40} died unexpectedly'
  event: failure launcher exit died
  not_after: [shutdown, batch_done]
- example: "Received sigquit from a child process."
  anchors: ["Received sigquit"]
  regex: 'Received sigquit from a child'
  event: failure launcher exit
  not_after: [shutdown]
- example: "Watchdog timeout (self.watchdog_timeout=300)"
  anchors: ["atchdog timeout ("]
  regex: 'atchdog timeout \(self\.watchdog_timeout=(?P<seconds>\d{1,9})(?!.*soft=True)'
  event: failure launcher complaint engine_stuck
  fatal: true
- example: "A worker died or was killed while executing a task by an unexpected system error."
  anchors: [" died"]
  regex: 'A worker died or was killed while executing a task'
  event: failure launcher complaint died
- example: "The node with address: 10.0.0.7 and node name: oak has been marked dead because the detector has missed"
  anchors: ["marked dead"]
  regex: 'address: (?P<subject>[\w.:-]{1,100}) .{0,160}marked dead because the detector has missed'
  event: failure launcher complaint node_failure
- example: "Terminating process because the JAX distributed service detected fatal errors."
  anchors: ["JAX distributed"]
  regex: 'JAX distributed service detected fatal errors'
  event: failure xla complaint peer_closed
  fatal: true
  of_writer: true
# Listed under "The following tasks are unhealthy (stopped sending heartbeats)".
- example: "/job:jax_worker/replica:0/task:5"
  anchors: ["/task:"]
  regex: '/job:jax_worker/replica:0/task:(?P<rank>\d{1,7})\s{0,8}$'
  event: failure xla complaint silent
  fatal: true
  follows: true
- example: "F0109 03:12:51.100498 4101 gpu_executor.cc:273] Check failed: status.ok()"
  anchors: ["Check failed", "Non-OK-status", ": F tensorflow", ": F external"]
  regex: '(?:\bF\d{4} [\d:. ]{8,40}(?=\S{1,210} (?:Check failed|Non-OK-status))|: F (?=tensorflow|external|\S{1,210} (?:Check failed|Non-OK-status)))[\w./+-]{1,200}:\d{1,6}\] (?P<words>.+)'
  exception: a fatal check
  event: failure xla exception
  fatal: true
  of_writer: true

# The job never started.
- example: "train.py: error: unrecognized arguments: --local-rank=0"
  anchors: [": error: "]
  regex: '(?<![^\s:])(?:[\w-]{1,100}\.py: error: |[\w./-]{1,100}: error: (?=the following arguments are|unrecognized arguments|argument [\w/-]{1,100}: |ambiguous option|one of the arguments|no such option|too few arg))(?P<words>.{1,1000})'
  exception: bad usage
  event: &fails failure python exception
  mistake: bad_usage
  fatal: true
  of_writer: true
- example: "usage: fairseq-train [-h] data"
  anchors: [" [-h]"]
  regex: '\busage: .{1,100} \[-h\]'
  marks: usage
  trouble: false
- example: "fairseq-train: error: --arch needs a task"
  anchors: [": error: ", "error: Parser key", "error: Validation f", "error: Unrecognized"]
  regex: '(?:(?<![^\s:])(?!srun|slurm)[\w./-]{1,100}: |^(?=error: (?:Parser key|Validation f|Unrecognized)))error: (?=(?P<words>.{1,1000}))'
  exception: bad usage
  event: *fails
  mistake: bad_usage
  fatal: true
  of_writer: true
  only_after: usage
  trouble: false
- example: "Error: No such option: --epochs"
  anchors: ["Error: "]
  regex: '^Error: (?P<words>(?:No such (?:option|command)|Missing (?:option|argument|command)|Invalid value for|Got unexpected extra arg).{0,1000})'
  exception: bad usage
  event: *fails
  mistake: bad_usage
  fatal: true
- example: "╭─ Error ──────╮"
  anchors: ["─ Error ─"]
  regex: '╭─ Error ─'
- example: "│ No such option: --epochs │"
  anchors: ["│ No such", "│ Missing", "│ Invalid", "│ Got"]
  regex: '^│ (?P<words>(?:No such (?:option|command)|Missing (?:option|argument|command)|Invalid value for|Got unexpected extra arg)[^│]{0,1000})'
  exception: bad usage
  event: *fails
  mistake: bad_usage
  fatal: true
  follows: true
- example: "FATAL Flags parsing error: Unknown command line flag 'lr'"
  anchors: ["Flags parsing", "Could not consume", "Could not override", "find primary config", "': Could not find", "received no value"]
  regex: '(?:FATAL Flags parsing error: |^ERROR: (?=Could not consume arg|The function received no value)|^(?=Could not override ''|In ''[\w/.-]{1,100}'': Could not find ''|Cannot find primary config ''))(?P<words>.{1,1000})'
  exception: bad usage
  event: *fails
  mistake: bad_usage
  fatal: true
- example: "/usr/bin/python3: can't open file '/srv/trian.py': [Errno 2] No such file or directory"
  anchors: ["can't open file", "'__main__' module", "sh: 0: "]
  regex: '(?<=: )(?:can''t open file|can''t find ''__main__'' module in|(?<=sh: 0: )(?:cannot|Can''t) open) (?P<words>(?:''|(?<!file )).{1,1000})'
  exception: can't open file
  event: *fails
  mistake: missing_file
  fatal: true
  of_writer: true
- example: "/usr/bin/python3: No module named torch.distributed.run"
  anchors: ["No module named"]
  regex: '(?<![^\s/:])python[\d.]{0,5}: (?P<words>(?:No module named|Error while finding module spec).{1,1000})'
  exception: ModuleNotFoundError
  event: *fails
  mistake: missing_module
  fatal: true
  of_writer: true
- example: "python: error while loading shared libraries: libcudart.so.12: cannot open shared object file"
  anchors: ["loading shared lib", "symbol lookup"]
  regex: '(?<![^\s/:])(?:python[\d.]{0,5}|\./[\w.-]{1,100}): (?:error while loading shared libraries|symbol lookup error): (?P<words>.{1,1000})'
  exception: can't load a library
  event: *fails
  mistake: version_mismatch
  fatal: true
  of_writer: true
- example: "ERROR:    [Errno 98] error while attempting to bind on address ('0.0.0.0', 8000): address already in use"
  anchors: ["attempting to bind"]
  regex: 'ERROR: {1,8}(?P<words>\[Errno 98\] error while attempting to bind.{1,200})'
  exception: OSError
  event: *fails
  mistake: port_in_use
  fatal: true
- example: "slurmstepd: error: execve(): torchrun: No such file or directory"
  anchors: ["execve(): "]
  regex: 'error: execve\(\): (?P<words>.{1,400}: No such file or directory)'
  exception: command not found
  event: &shell failure shell exception
  mistake: command_not_found
  fatal: true
- example: "slurmstepd: error: execve(): ./train.sh: Permission denied"
  anchors: ["execve(): "]
  regex: 'error: execve\(\): (?P<words>.{1,400}: (?:Permission denied|Exec format error))'
  exception: can't run
  event: *shell
  mistake: script_error
  fatal: true
- example: 'exec: "python": executable file not found in $PATH'
  anchors: [" not found"]
  regex: 'exec: \\?"(?P<words>[^"\\]{1,200})\\?": executable file not found in \$PATH'
  unless_prefix: '(?i)warn'
  exception: command not found
  event: *shell
  mistake: command_not_found
  fatal: true
- example: "nohup: failed to run command 'torchrun': No such file or directory"
  anchors: ["No such file"]
  regex: '(?:^(?:nohup|timeout|stdbuf|setsid): failed to (?:run command|execute)|^(?:/usr/bin/)?env:) (?P<words>\S{1,200}): No such file or directory'
  exception: command not found
  event: *shell
  mistake: command_not_found
  fatal: true
- example: "error: Failed to spawn: `torchrun`"
  anchors: ["Failed to spawn", "mpirun was unable"]
  regex: '^(?:error: Failed to spawn: |(?=mpirun was unable to (?:find the specified exec|launch the specified app)))(?P<words>.{1,200})'
  exception: command not found
  event: *shell
  mistake: command_not_found
  fatal: true
- example: "srun: error: Unable to create step for job 77120: More processors requested than permitted"
  anchors: [": error: "]
  regex: '(?:srun|sbatch): error: (?P<words>Unable to create step.{1,40}: More processors.{1,400})'
  exception: Slurm refused it
  event: *shell
  mistake: launch_settings
  fatal: true
- example: "sbatch: error: Batch job submission failed: Invalid partition name specified"
  anchors: [": error: "]
  regex: '(?:srun|sbatch): error: (?P<words>(?:Unable to (?:create step(?!.{1,40}: More processors)|allocate resources)|Batch job submission failed).{1,400})'
  exception: Slurm refused it
  event: *shell
  mistake: bad_request
  fatal: true
- example: "There are not enough slots available in the system to satisfy the 8"
  anchors: ["not enough slots"]
  regex: '^There are (?P<words>not enough slots available in the system)'
  exception: mpirun refused it
  event: *shell
  mistake: launch_settings
  fatal: true
- example: "train.sh: line 12: syntax error near unexpected token `done'"
  anchors: [": line ", "Syntax error: ", "bad interpreter"]
  regex: '(?<=\S): (?P<words>(?:line \d{1,6}: (?:syntax error(?: near|: unexpected)|unexpected EOF while|\S{1,100}: unbound variable)|(?<=sh: )\d{1,6}: Syntax error: |(?:line \d{1,6}: )?\S{1,200}: \S{1,200}: bad interpreter).{0,400})'
  exception: an error in its script
  event: *shell
  mistake: script_error
  fatal: true
# A shell goes on after these, so one counts only if it is of the job's own program, or ends the log.
- example: "slurm_script: line 31: accelerate: command not found"
  anchors: [" not found"]
  regex: '(?:: line \d{1,6}|(?<![^\s/:])-?(?:ba|z|da)?sh(?:: \d{1,6})?|\.sh: \d{1,6}|slurm_script: \d{1,6}): (?:exec: |\S{1,200}\.sh: )?(?P<words>[^:\n]{1,200}): (?:command )?not found\s{0,8}$'
  exception: command not found
  event: *shell
  mistake: command_not_found
  fatal_for: &program '^(?:\S{0,200}/)?(?:python[\d.]{0,5}|torchrun|accelerate|deepspeed|horovodrun|mpirun|mpiexec|srun|uv|poetry|vllm|swift|yolo|tune|axolotl|lm[_-]eval|litgpt|xtuner|composer|colossalai|nsys|singularity|apptainer|[\w-]{0,40}(?:train|-cli)[\w-]{0,40}(?:\.py|\.sh)?)(?::|$)'
- example: "zsh: command not found: torchrun"
  anchors: [" not found"]
  regex: '(?:^zsh|\S:\d{1,6}): command not found: (?P<words>\S{1,200})'
  exception: command not found
  event: *shell
  mistake: command_not_found
  fatal_for: *program
# As Ubuntu's handler and csh put it.
- example: "Command 'python' not found, did you mean:"
  anchors: [" not found"]
  regex: '^(?:Command '')?(?P<words>[\w./-]{1,200})(?:'' not found(?:,|$)|: [Cc]ommand not found\.?$)'
  exception: command not found
  event: *shell
  mistake: command_not_found
  fatal_for: *program
- example: "train.sh: line 8: /opt/env/bin/activate: No such file or directory"
  anchors: ["No such file"]
  regex: '(?:: line \d{1,6}|(?<![^\s/:])-?(?:ba)?sh): (?P<words>[^\n]{1,400}?)(?<!bad interpreter): No such file or directory\s{0,8}$'
  exception: No such file or directory
  event: *shell
  mistake: missing_file
  fatal_for: *program
- example: "slurm_script: line 8: ./train.sh: Permission denied"
  anchors: [": Permission denied", ": line "]
  regex: '(?:: line \d{1,6}|(?<![^\s/:])-?(?:ba)?sh): (?P<words>[^:\n]{1,400}: (?:Permission denied|Is a directory|cannot execute.{0,100}))\s{0,8}$'
  exception: can't run
  event: *shell
  mistake: script_error
  fatal_for: *program

# It gives no event, and is no sign of progress.
- example: "[E302 10:00:00.4 ProcessGroupNCCL.cpp:689] [Rank 0] Some NCCL operations have failed"
  anchors: ["ProcessGroupNCCL.c", "[c10d] ", "stall_inspector", "RAS keep-alive"]
  regex: '(?:ProcessGroupNCCL\.cpp|stall_inspector\.cc):\d{1,5}\]|\[c10d\] |RAS keep-alive time'
