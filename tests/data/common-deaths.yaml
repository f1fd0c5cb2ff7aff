# Short logs, written for these tests, and what `scan` must make of each.
# `raises` stands for a traceback through train.py:40 that ends in that line.
# With no `cause` there must be no finding; `outcome` is then `unknown` unless it is given.

# The shell, and the command line.
- {log: "job.sh: line 9: torchrun: command not found\nJob finished at 10:02", cause: command_not_found, says: torchrun}
- {log: "/bin/sh: 1: python: not found", cause: command_not_found}
- {log: "zsh: command not found: accelerate", cause: command_not_found}
- {log: "-bash: deepspeed: command not found", cause: command_not_found}
- {log: "node-b: bash: line 1: /opt/env/bin/python: No such file or directory\npdsh@node-a: node-b: ssh exited with exit code 127", cause: missing_file}
- {log: "nohup: failed to run command 'python': No such file or directory", cause: command_not_found}
- {log: "/usr/bin/env: ‘python’: No such file or directory", cause: command_not_found}
- log: |
    slurmstepd: error: execve(): torchrun: No such file or directory
    srun: error: oak-01: task 0: Exited with exit code 2
  cause: command_not_found
- {log: "job.sh: line 14: --epochs: command not found", cause: command_not_found}
- {log: "slurm_script: line 8: ./train.sh: Permission denied", cause: script_error}
- {log: "job.sh: line 22: syntax error: unexpected end of file", cause: script_error}
- {log: "job.sh: line 5: MASTER_ADDR: unbound variable", cause: script_error}
- {log: "python3: can't open file 'trian.py': [Errno 2] No such file or directory", cause: missing_file, says: trian.py}
- {log: "/opt/env/bin/python: No module named vllm", cause: missing_module}
- {log: "/opt/env/bin/python: Error while finding module specification for 'a.b' (ModuleNotFoundError: No module named 'a')", cause: missing_module}
- {log: "python: error while loading shared libraries: libpython3.9.so.1.0: cannot open shared object file: No such file or directory", cause: version_mismatch}
- {log: "usage: torchrun [-h]\ntorchrun: error: argument --nnodes: expected one argument", cause: bad_usage, says: --nnodes}
- {log: "usage: vllm serve [model]\nvllm serve: error: argument --dtype: invalid choice: 'half16'", cause: bad_usage}
- {log: "usage: Train a model [-h]\nTrain a model: error: unrecognized arguments: --local-rank=0", cause: bad_usage}
- {log: "usage: fairseq-train [-h] data\nfairseq-train: error: --arch needs a task", cause: bad_usage, says: needs a task}
- {log: "Usage: fit [OPTIONS]\nTry 'fit --help' for help.\n\nError: Missing option '--data'.", cause: bad_usage}
- {log: "Could not override 'trainer.gpus'.\nTo append to your config use +trainer.gpus=2", cause: bad_usage}
- {log: "srun: error: Unable to create step for job 7: More processors requested than permitted", cause: launch_settings}
- {log: "Exited with exit code 2.\n\nResource usage summary:", cause: unexplained_exit}
- {log: "job.sh: line 3: module: command not found\nstep 1 loss 2.1"}
- {log: "job.sh: line 3: conda: command not found\nusing cuda\n8 shards\n2 workers\nbuilding the model\nloading\nresuming\nwarming up\ncompiling"}
- {log: "job.sh: line 3: nvidia-smi: command not found\nTraining complete", outcome: finished}
- {log: "job.sh: line 3: conda: command not found", raises: "ModuleNotFoundError: No module named 'torch'", cause: missing_module}
- {log: "Failed to load the extension: nvcc: not found\nsh: 1: nvcc: not found\nepoch 1 step 10 loss 2.0"}
- {log: "ld: error: the extension is optional\nstep 1 loss 2.0"}

# Distributed set-up.
- {raises: "RuntimeError: Address already in use", cause: port_in_use, retry: elsewhere}
- {raises: "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port: 61873, useIpv6: 0, code: -98, name: EADDRINUSE, message: address already in use", cause: port_in_use, says: port 61873}
- {raises: "RuntimeError: The server socket has failed to listen on any local network address. The server socket has failed to bind to [::]:61874 (errno: 98 - Address already in use).", cause: port_in_use, says: port 61874}
- {raises: "zmq.error.ZMQError: Address already in use (addr='tcp://127.0.0.1:61875')", cause: port_in_use, says: port 61875}
- {log: "ERROR:    [Errno 98] error while attempting to bind on address ('0.0.0.0', 61876): address already in use\nINFO:     Application shutdown complete.", cause: port_in_use, says: port 61876}
- {log: "[W socket.cpp:426] [c10d] The server socket has failed to bind to [::]:29400 (errno: 98 - Address already in use).\nstep 1 loss 2.0"}
- {raises: "torch.AcceleratorError: CUDA error: invalid device ordinal", cause: no_such_gpu, retry: "no"}
- {raises: "torch.cuda.DeferredCudaCallError: CUDA call failed lazily at initialization with error: device >= 0 && device < num_gpus INTERNAL ASSERT FAILED", cause: no_such_gpu}
- {raises: "ValueError: No slot '4' specified on host 'localhost'", cause: no_such_gpu}
- {raises: "ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!", cause: no_gpu}
- {raises: "ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable RANK expected, but not set", cause: launch_settings}
- {raises: "RuntimeError: [enforce fail at /pytorch/third_party/gloo/gloo/transport/tcp/device.cc:84] ifa != nullptr. Unable to find address for: eth0", cause: launch_settings}
- {raises: "RuntimeError: [1]: params[0] in this process with sizes [3, 2] appears not to match sizes of the same param in process 0.", cause: different_models}
- log: "oak:41:41 [0] init.cc:943 NCCL WARN Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"
  raises: "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:1191, invalid usage, NCCL version 2.10.3"
  cause: duplicate_gpu
- raises: "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error, NCCL version 2.20.5"
  then: "ncclSystemError: System call failed.\nLast error:\nError while creating shared memory segment /dev/shm/nccl-a (size 9637888)"
  cause: shared_memory
- raises: "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled cuda error, NCCL version 2.21.5"
  then: "ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\nCuda failure 'CUDA driver version is insufficient for CUDA runtime version'"
  cause: version_mismatch

# Common exceptions.
- {raises: "RuntimeError: CUDA error: no kernel image is available for execution on the device", cause: version_mismatch}
- {raises: "ImportError: libcudnn.so.8: cannot open shared object file: No such file or directory", cause: version_mismatch}
- {raises: "ImportError: ", then: "LlamaTokenizer requires the SentencePiece library", cause: missing_module, says: SentencePiece}
- {raises: "RuntimeError: The size of tensor a (512) must match the size of tensor b (77) at non-singleton dimension 1", cause: shape_mismatch}
- {raises: "RuntimeError: Input type (torch.cuda.HalfTensor) and weight type (torch.cuda.FloatTensor) should be the same", cause: type_mismatch}
- {raises: "RuntimeError: Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor) should be the same", cause: device_mismatch}
- {raises: "KeyError: 'answer'", cause: exception, retry: "no"}
- {raises: "KeyErrorKeyErrorKeyError: : : 'answer''answer''answer'", cause: exception, says: "40: KeyError: 'answer' "}
- {raises: "ValueError: ValueError: no such splitno such split", cause: exception, says: "40: ValueError: no such split "}
- {raises: "ImportError: ImportErrorcannot import name 'plan'", cause: missing_module, says: "40: ImportError: cannot import"}
- {raises: "ValueError: hahahahahahahahahaha", cause: exception, says: "hahahahahahahahahaha"}

# GPU memory.
- raises: "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 8.00 GiB. GPU 0 has a total capacity of 79.15 GiB of which 2.10 GiB is free. Including non-PyTorch memory, this process has 77.04 GiB memory in use. Of the allocated memory 75.90 GiB is allocated by PyTorch, and 512.00 MiB is reserved by PyTorch but unallocated."
  cause: out_of_memory
  says: "it asked for 8.0 GiB, with 2.1 GiB of the GPU's 79.2 GiB free"
  retry: "no"
- raises: "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 39.39 GiB of which 1.10 GiB is free. Including non-PyTorch memory, this process has 38.28 GiB memory in use. Of the allocated memory 26.00 GiB is allocated by PyTorch, and 11.70 GiB is reserved by PyTorch but unallocated."
  cause: memory_fragmented
  says: expandable_segments
# In a container, the one process that it lists is its own.
- raises: "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB. GPU 0 has a total capacty of 23.65 GiB of which 500.00 MiB is free. Process 9120 has 23.10 GiB memory in use. Of the allocated memory 22.00 GiB is allocated by PyTorch, and 400.00 MiB is reserved by PyTorch but unallocated."
  cause: out_of_memory
- raises: "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 64.00 MiB. GPU 0 has a total capacty of 23.65 GiB of which 20.00 MiB is free. Process 8001 has 19.50 GiB memory in use. Process 9120 has 4.10 GiB memory in use. Of the allocated memory 3.50 GiB is allocated by PyTorch, and 40.00 MiB is reserved by PyTorch but unallocated."
  cause: gpu_taken
  says: PID 8001 held 19.5 GiB
  retry: elsewhere
- raises: "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 31.75 GiB total capacity; 2.10 GiB already allocated; 9.00 MiB free; 2.20 GiB reserved in total by PyTorch)"
  cause: gpu_taken
- raises: "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 15.78 GiB total capacity; 9.00 GiB already allocated; 300.00 MiB free; 14.20 GiB reserved in total by PyTorch)"
  cause: memory_fragmented
# It would not have fitted on a GPU of its own.
- raises: "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 90.00 GiB. GPU 0 has a total capacity of 79.15 GiB of which 50.00 GiB is free. Process 8001 has 20.00 GiB memory in use. Including non-PyTorch memory, this process has 9.10 GiB memory in use. Of the allocated memory 8.00 GiB is allocated by PyTorch, and 100.00 MiB is reserved by PyTorch but unallocated."
  cause: out_of_memory
- {raises: "RuntimeError: CUDA error: out of memory", cause: out_of_memory, says: nvidia-smi}
- {raises: "ValueError: Free memory on device (9.1/79.1 GiB) on startup is less than desired GPU memory utilization (0.9, 71.2 GiB).", cause: gpu_taken}

# The first cause wins.
- log: "oak:41:41 [0] include/alloc.h:228 NCCL WARN Cuda failure 2 'out of memory'\njob.sh: line 9: 41 Segmentation fault      (core dumped) python train.py"
  cause: out_of_memory
- raises: "concurrent.futures.process.BrokenProcessPool: A process in the process pool was terminated abruptly"
  then: "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch. Some of the step tasks have been OOM Killed."
  cause: host_memory
- raises: "joblib.externals.loky.process_executor.TerminatedWorkerError: A worker process managed by the executor was unexpectedly terminated."
  then: "slurmstepd: error: Detected 2 oom-kill event(s) in StepId=7.batch."
  cause: host_memory
- raises: "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error."
  then: "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."
  cause: host_memory
- {raises: "KeyError: 'answer'", then: "Uploading artifacts:  {n}%|##| {n}/2000 [00:01<00:09]\r", times: 2000, cause: exception}
- {raises: "KeyError: 'answer'", then: "⠋ Waiting for the tracker\r", times: 2000, cause: exception}
- {raises: "KeyError: 'answer'", then: "wandb: \\ 0.0{n} MB of 0.05 MB\r", times: 2000, cause: exception}
- {raises: "KeyError: 'answer'", then: "step {n} loss 2.{n}\n", times: 5}
- log: |
    terminate called after throwing an instance of 'gloo::EnforceNotMet'
      what():  [enforce fail at ../third_party/gloo/gloo/transport/tcp/pair.cc:510] op.preamble.length <= op.nbytes. 1600 vs 160
    Aborted (core dumped)
  cause: mismatched_calls
- log: |
    [rank0]: Traceback (most recent call last):
    [rank0]:   File "/srv/train.py", line 9, in <module>
    [rank0]: RuntimeError: a sample is not finite
    [rank3]: Traceback (most recent call last):
    [rank3]:   File "/srv/train.py", line 12, in <module>
    [rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered
    failed (exitcode: 1) local_rank: 0 (pid: 4100) of binary: python
  cause: gpu_fault  # hardware outranks whatever was printed first
  ranks: [3]
  line: train.py:12
  retry: elsewhere

# Signals and stops.
- {log: "step 9 loss 2.0\nTerminated", cause: terminated, says: SIGTERM, retry: same}
- {log: " 3%|# | 9/300 [00:04<02:00, 2.0it/s, loss=2.1]Terminated", cause: terminated}
- {log: "ERROR 09-01 10:00:00 Worker VllmWorkerProcess pid 4413 died, exit code: -15"}
- {log: "job.sh: line 9: 4101 Terminated              torchrun train.py", cause: terminated}
- {log: "[1]+  Killed                  nohup python train.py", cause: killed}
- {log: "step 9 loss 2.0\nIllegal instruction", cause: crash, says: SIGILL}
- {log: "srun: error: oak-01: task 0: Exited with exit code 132", cause: crash, says: SIGILL}
- {log: "srun: error: oak-01: task 0: Exited with exit code 136", cause: crash, says: SIGFPE}
- {log: "srun: error: oak-01: task 0: Exited with exit code 140", cause: terminated, says: SIGUSR2}
- {raises: "RuntimeError: DataLoader worker (pid 7) is killed by signal: Terminated.", line: null, cause: terminated}
- {log: "job.sh: line 30: 4100 Terminated              nvidia-smi -l 5 > gpu.csv"}
- {log: "Training complete\nTerminated", outcome: finished}
- {raises: KeyboardInterrupt, line: null, cause: interrupted, outcome: cancelled}
- {log: "step 9 loss 2.0\n^CDetected KeyboardInterrupt, attempting graceful shutdown ...", cause: interrupted, outcome: cancelled}
- {log: "step 9 loss 2.0\nTraining interrupted by user", cause: interrupted, outcome: cancelled}
- {log: "[launch.py:324:sigkill_handler] Main process received SIGINT, exiting", cause: interrupted, outcome: cancelled}
- {raises: bdb.BdbQuit, then: "failed (exitcode: 1) local_rank: 0 (pid: 4100) of binary: python", line: null, cause: interrupted, outcome: cancelled}
- {log: "A checkpoint is saved if interrupted by user", raises: "KeyError: 'answer'", cause: exception}
- log: |
    Exception in thread Thread-3 (_pin_memory_loop):
    Traceback (most recent call last):
      File "/usr/lib/python3.10/threading.py", line 1016, in _bootstrap_inner
      File "/usr/lib/python3.10/multiprocessing/connection.py", line 630, in SocketClient
    FileNotFoundError: [Errno 2] No such file or directory
  raises: KeyboardInterrupt
  line: null
  cause: interrupted
  outcome: cancelled
- log: |
    INFO:     Shutting down
    ERROR 03-24 16:31:52 [multiproc_executor.py:149] Worker proc VllmWorker-1 died unexpectedly, shutting down executor.
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/starlette/routing.py", line 699, in lifespan
    asyncio.exceptions.CancelledError
    INFO:     Application shutdown complete.
  ending: shut_down
- {log: "SIGTERM received. Draining requests and shutting down...\nGracefully exiting... Remaining number of requests 0.\nKilled"}
- {log: "Processed prompts: 100%|##| 8/8 [00:02<00:00]\nERROR 09-01 10:00:00 [core_client.py:564] Engine core proc EngineCore_DP0 died unexpectedly, shutting down client."}
- {log: "ERROR 09-01 10:00:00 [core_client.py:564] Engine core proc EngineCore_DP0 died unexpectedly, shutting down client.\nINFO:     Shutting down", cause: worker_died}

# Noise.
- {log: "step 9 loss 2.0\n[oak:41] PMIX ERROR: NO-PERMISSIONS in file dstore_base.c at line 237", ending: cut_off}
- {log: "slurmstepd-oak: error: couldn't chdir to `/app': No such file or directory: going to /tmp instead", ending: cut_off}
- {log: "slurmstepd: error: Unable to create TMPDIR [/scratch/7]: Permission denied\nslurmstepd: error: Setting TMPDIR to /tmp", ending: cut_off}
- {log: "Training complete\noak:41:90 [0] misc/socket.cc:49 NCCL WARN socketProgress: Connection closed by remote peer oak<4>", outcome: finished}
- {log: "step 9/90 loss 2.0\noak:41:90 [0] misc/socket.cc:49 NCCL WARN socketProgress: Connection closed by remote peer oak<4>", cause: peer_closed}
- log: |
    Exception in thread NetStatThr:
    Traceback (most recent call last):
      File "/usr/lib/python3.10/threading.py", line 1016, in _bootstrap_inner
      File "/opt/venv/lib/python3.10/site-packages/wandb/sdk/lib/sock_client.py", line 130, in send
    BrokenPipeError: [Errno 32] Broken pipe

# The message and the line.
- log: |
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.11/site-packages/transformers/auto.py", line 10, in load
    KeyError: 'qwen9'

    During handling of the above exception, another exception occurred:

    Traceback (most recent call last):
      File "/srv/train.py", line 40, in <module>
      File "/opt/venv/lib/python3.11/site-packages/transformers/auto.py", line 12, in load
    ValueError: Transformers does not recognize this architecture.
  cause: version_mismatch
  says: "ValueError: Transformers does not recognize this architecture. (raised from KeyError: 'qwen9')"
  line: train.py:40
- {raises: "KeyError: 'dev'", then: "\nThe above exception was the direct cause of the following exception:\n\nTraceback (most recent call last):\n  File \"/srv/train.py\", line 42, in <module>\nValueError: no such split", cause: exception, says: "ValueError: no such split (raised from KeyError: 'dev')"}
- log: |
    Fatal Python error: Segmentation fault

    Current thread 0x00007f01 (most recent call first):
      <no Python frame>

    Thread 0x00007f02 (most recent call first):
      File "/srv/monitor.py", line 5 in beat
      File "/usr/lib/python3.11/threading.py", line 1002 in _bootstrap

    Thread 0x00007f03 (most recent call first):
      File "/opt/venv/lib/python3.11/site-packages/torch/_tensor.py", line 581 in backward
      File "/srv/train.py", line 61 in step
      File "/srv/train.py", line 90 in <module>
  cause: crash
  line: train.py:61
- log: |
    Fatal Python error: Aborted

    Current thread 0x00007f01 (most recent call first):
      File "/opt/venv/lib/python3.11/site-packages/decord/video.py", line 57 in read
      File "/srv/data.py", line 12 in load

    Thread 0x00007f03 (most recent call first):
      File "/srv/train.py", line 90 in <module>
  cause: crash
  line: data.py:12
- log: |
    Program terminated with signal SIGSEGV, Segmentation fault.
    (gdb) py-bt
    Traceback (most recent call first):
      File "/usr/lib/python3.11/ctypes/__init__.py", line 519, in string_at
        return _string_at(ptr, size)
      File "/srv/ops.py", line 3, in gather
      File "/srv/train.py", line 4, in <module>
  cause: crash
  line: ops.py:3

# Runs that finished, and some that only look so.
- {log: "step:{n}/300 train_time:{n}00ms step_avg:61.02ms\n", times: 300, then: "peak memory: 30 GiB", outcome: finished, says: "Last step 300 of 300, 61 ms a step."}
- {log: " iteration {n}/ 50 | elapsed time per iteration (ms): 412.6 | lm loss: 2.5E+00 |\n", times: 50, outcome: finished, says: "Last step 50 of 50, loss 2.5, 0.41 s a step."}
- {log: "2026-03-09 14:{n:02}:00 step {n}/90 loss 0.25\n", times: 40, says: "Last step 40 of 90, loss 0.25, 60 s a step."}
- {log: "Epoch [{n}/20] train loss: 0.5 val loss: 0.6\n", times: 20, outcome: finished}
- {log: "\r {n}%|##| {n}/100 [03:41<00:19, 2.00it/s]{{'loss': 0.5, 'epoch': 0.{n:02}}}\n", times: 99, then: "\r100%|##| 100/100 [03:50<00:00, 2.00it/s]", outcome: finished, says: "0.50 s a step"}
- log: |
    {'train_runtime': 9.1, 'train_loss': 0.5, 'epoch': 3.0}
     50%|# | 5/10 [00:01<00:01,  5.0it/s]
    100%|##| 10/10 [00:02<00:00,  5.0it/s]
  outcome: finished
- {log: "{'train_runtime': 9.1}\n 50%|# | 5/10 [00:01<00:01,  5.0it/s]"}
- {log: "{'train_runtime': 9.1}\nLoading checkpoint shards: 50%|# | 1/2 [00:01<00:01]\nLoading checkpoint shards: 100%|##| 2/2 [00:02<00:00]"}
- log: ':::MLL 1558.1 run_stop: {{"value": null, "metadata": {{"status": "success"}}}}'
  then: "\n{n}: oak:41:90 [0] NCCL INFO comm 0x1 rank {n} nranks 4096 cudaDev 0 busId 1000 - Destroy COMPLETE"
  times: 4096
  outcome: finished
- {log: ':::MLLOG {"key": "run_stop", "value": null, "metadata": {"status": "aborted"}}'}
- {log: "{'train_runtime': 9.1}\n***** Training the next model *****"}
- {log: "100%|##| 900/900 [08:00<00:00, 2.0it/s]", says: unless more work was to follow}
- {log: "Epoch: [89] Total time: 0:03:00\nTraining time 4:30:12", outcome: finished}
- {log: "epoch 7 loss 0.4\nEarly stopping triggered", outcome: finished}
- {log: "Successfully completed.\n\nResource usage summary:", outcome: finished}
- {log: "[launch.py:347:main] Process 4101 exits successfully.", outcome: finished}
- {log: "step 1/90 loss 2.0\nstep 2/90 loss 1.9\n[launch.py:347:main] Process 4101 exits successfully."}
- {log: "step 89/90 loss 2.0\nstep 90/90 loss 1.9\nFATAL: could not save the model", cause: unexplained_exit}
- {log: "Loading checkpoint shards: 100%|##| 2/2 [00:02<00:00]\nDownload completed successfully"}

# Other shells, launchers and parsers of arguments.
- {log: "run.sh: 7: run.sh: python3: not found", cause: command_not_found}
- {log: "python: Command not found.", cause: command_not_found}
- {log: "mpirun was unable to find the specified executable file, and therefore\ndid not launch the job.", cause: command_not_found}
- {log: "run.sh: line 3: /opt/env/bin/torchrun: /old/bin/python: bad interpreter: No such file or directory", cause: script_error, says: /old/bin/python}
- {log: "bash: ./train.sh: /bin/bash^M: bad interpreter: No such file or directory", cause: script_error}
- {log: 'run.sh: 3: Syntax error: "(" unexpected', cause: script_error}
- {log: "sh: 0: cannot open train.sh: No such file", cause: missing_file}
- {log: "/usr/bin/python3: can't find '__main__' module in '/srv/train'", cause: missing_file}
- {log: "╭─ Error ─────────────╮\n│ No such option: --lr │\n╰─────────────────────╯", cause: bad_usage, says: --lr}
- {log: "usage: main.py [-h] {fit,test} ...\nerror: Parser key \"trainer.devices\":\n  Does not validate", cause: bad_usage}
- {log: "ERROR: The function received no value for the required argument: model\nUsage: tune.py MODEL", cause: bad_usage}
- {log: "In 'config': Could not find 'model/big'\n\nAvailable options in 'model':\n\tsmall", cause: bad_usage}
- {log: "step 9 loss 2.0\nforrtl: error (78): process killed (SIGTERM)", cause: terminated}
- {log: "step 9 loss 2.0\nzsh: killed     python train.py", cause: killed}
- {log: 'job.sh: line 9: 4101 Terminated              "$PY" "$SCRIPT"', cause: terminated}
- {log: "job.sh: line 9: 4101 User defined signal 1   python train.py", cause: terminated, says: SIGUSR1}
- {log: "(Worker pid=7) *** SIGTERM received at time=1761000450 on cpu 3 ***"}
- {log: "Shutting down Ray distributed executor.\n*** SIGTERM received at time=1761000450 on cpu 3 ***"}
- log: |
    ^Csrun: sending Ctrl-C to StepId=7.0
    slurmstepd: error: *** STEP 7.0 ON oak CANCELLED AT 2026-03-01T10:00:00 ***
  cause: interrupted
  outcome: cancelled
- {log: "slurmstepd: error: *** JOB 7 ON oak CANCELLED AT 2026-03-01T10:00:00 ***", raises: KeyboardInterrupt, line: null, cause: cancelled, outcome: cancelled}
- {log: "[1] [ERROR] Worker (pid:7) was sent SIGTERM!\n[1] [INFO] Shutting down: Master", ending: shut_down}
- {log: "step 9 loss 2.0\nslurmstepd: error:  mpi/pmix_v3: _errhandler: oak [0]: Error handler invoked: status = -25", ending: cut_off}
- {log: "[2026-03-01T10:00:00.123] error: couldn't chdir to `/app': No such file or directory: going to /tmp instead", ending: cut_off}

# Exceptions that are carried, caught, or only the consequence of another.
- {raises: "BrokenPipeError: [Errno 32] Broken pipe", then: "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", cause: host_memory}
- {raises: "BrokenPipeError: [Errno 32] Broken pipe", cause: exception}
- {raises: "KeyError: 'a'", then: "Closing {n} (o  )\rClosing {n} ( o.)\r", times: 1500, cause: exception}
- {raises: "KeyError: 'a'", then: "scored sample {n}\n", times: 1500}
- log: |
    Traceback (most recent call last):
      File "/srv/train.py", line 40, in <module>
      File "h5py/h5f.pyx", line 102, in h5py.h5f.open
    KeyError: 'a'
  cause: exception
  line: train.py:40
- log: "Training complete"
  raises: "torch.multiprocessing.spawn.ProcessRaisedException: "
  then: |
    -- Process 1 terminated with the following error:
    Traceback (most recent call last):
      File "/srv/train.py", line 12, in export
    KeyError: 'head'

    During handling of the above exception, another exception occurred:

    Traceback (most recent call last):
      File "/srv/train.py", line 14, in export
    ValueError: nothing to export
  cause: exception
  line: train.py:14
- log: |
    Traceback (most recent call last):
      File "python/ray/_raylet.pyx", line 9, in ray._raylet.execute_task
    RuntimeError: The actor with name Scorer failed to import on the worker.
    Traceback (most recent call last):
      File "/srv/scorer.py", line 2, in load
    ImportError: fused.so: undefined symbol: _ZN3c10
    (raylet) A worker died or was killed while executing a task by an unexpected system error.
  raises: "AssertionError: no scorer has registered"
  cause: version_mismatch
  line: scorer.py:2
- log: &caught |
    Traceback (most recent call last):
      File "/srv/reward.py", line 7, in score
    TypeError: no answer
  cause: exception
  line: reward.py:7
- log: |
    Traceback (most recent call last):
      File "/srv/reward.py", line 7, in score
    TypeError: no answer
    step 9 loss 2.0
  then: *caught  # it has survived this one before
- {log: *caught, then: "Training took 0:31:07", cause: exception, line: "reward.py:7"}

# More ways to finish.
- {log: "step 9 loss 2.0\nTraining took 0:31:07", outcome: finished}
- {log: "Epoch 3: training took 0:01:07"}
- {log: "Training completed for 10 epochs", outcome: finished}
- {log: "Training completed for model A"}
- {log: "Reached max_steps=1000, stopping training", outcome: finished}
- {log: "step 9 loss 2.0\nJob 'raysubmit_a' succeeded", outcome: finished}
- {log: "step 9 loss 2.0\nJob exited with exit code 0", outcome: finished}
- {log: "[default] worker group successfully finished. Waiting 300 seconds for other agents", outcome: finished}
- {log: "Steps: 100%|##| 100/100 [03:41<00:00, 2.00it/s, loss=0.1]\nWeights saved in out", outcome: finished}
- {log: "Epoch 1/9\nSteps: 100%|##| 100/100 [03:41<00:00, 2.00it/s, loss=0.1]"}
- {log: "Final validation metrics: 0.2\nEpoch 6/6:  98%|# | 61/62 [06:17<00:06,  6.18s/it]", outcome: finished}
- {log: "100%|##| 900/900 [08:00<00:00, 2.0it/s]\nPredictions are in out.json", says: unless more work was to follow}
- {log: ':::MLPv0.5.0 resnet 1541.2 (a.py:1) run_stop: {"success": true}', outcome: finished}
- {log: ':::MLPv0.5.0 resnet 1541.2 (a.py:1) run_stop: {"success": false}'}
- {log: "100%|##| 9/9 [00:04<00:00, 2.0it/s]Training complete", outcome: finished}
- {log: "step 9 loss 2.0\nJob finished at 10:02", outcome: finished}
- {log: "step 9 loss 2.0\nTerminated\nJob finished at 10:02", cause: terminated}
- {log: *caught, then: "Job finished at 10:02", cause: exception, line: "reward.py:7"}
- {log: "node-b: Could not override 'trainer.gpus'.", cause: bad_usage}
- {log: "step 9 loss 2.0\nenv-3: Terminated"}
- {log: "step 9 loss 2.0slurmstepd: error: *** JOB 7 ON oak CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***", cause: time_limit}
- {log: ':::MLLOG {"key": "run_stop", "value": null, "metadata": {"file": "a.py"}}', outcome: finished}

# What a script runs after a death is no survival of it.
- {raises: "KeyError: 'a'", then: &scoring "Scoring: 0%|  | 0/2 [00:00<?]\rScoring: 50%|# | 1/2 [00:01<00:01]\rScoring: 100%|##| 2/2 [00:02<00:00]", cause: exception}
- {log: "step 9/90 loss 2.0\nKilled", then: "Testing: 0%| | {n}/1500 [00:01<00:09]\r", times: 1500, cause: killed}
- {raises: "KeyError: 'a'", then: "0%|  | 0/2 [00:00<?]\r50%|# | 1/2 [00:01<00:01]\r100%|##| 2/2 [00:02<00:00]", cause: exception}
- {raises: "KeyError: 'a'", then: "val loss 0.{n}\n", times: 4, cause: exception}
- raises: "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
  then: "Loading: 0%| | 0/1 [00:00<?]\rLoading: 100%|#| 1/1 [00:01<00:00]\rLoading: 100%|#| 1/1 [00:01<00:00]\nTraceback (most recent call last):\n  File \"/srv/test.py\", line 3, in <module>\nFileNotFoundError: last.pt"
  cause: out_of_memory
  ending: known_error
- {raises: "KeyError: 'a'", then: "Scoring: 0%| | 3{n}/90 [00:01<00:09]\r", times: 4}
- {log: "Scoring: 0%| | 0/90 [00:00<?]Traceback (most recent call last):\n  File \"/srv/a.py\", line 3, in <module>\nKeyError: 'a'", then: "Scoring: 0%| | {n}/90 [00:01<00:09]\r", times: 4}
- {raises: "KeyError: 'a'", then: "Epoch 2: 0%| | {n}/90 [00:01<00:09]\r", times: 4}
- {raises: "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB", then: "Trying again with 8\n0%|  | 0/2 [00:00<?]\r50%|# | 1/2 [00:01<00:01]\r100%|##| 2/2 [00:02<00:00]"}
- {log: *caught, then: *scoring}

# Shell noise, and errors that the job said it would ignore.
- {log: "sh: 1: hg: not found\nScoring the test set\nF1 0.8", ending: cut_off}
- {log: "job.sh: line 9: ./solver: No such file or directory\nJob ended\nTue Mar  3 10:00:00 UTC 2026", cause: missing_file}
- {log: "step 89/90 loss 2.0\nstep 90/90 loss 1.9\nERROR:root:no plot, continuing", raises: "OSError: no display", ending: at_total}
- {log: "step 89/90 loss 2.0\nstep 90/90 loss 1.9\nERROR:root:the model was not saved", raises: "OSError: no bucket", cause: exception}
- {log: "step 8/90 loss 2.0\nstep 9/90 loss 1.9\nERROR:root:no plot, continuing", raises: "OSError: no display", cause: exception}
- {log: "2026-03-03 10:00:00.2: W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'", ending: cut_off}
- {log: "FATAL no licence\nsrun: error: oak-01: task 0: Exited with exit code 3", cause: unexplained_exit, ending: unknown_error}
- {log: "srun: error: oak-01: task 0: Exited with exit code 3", cause: unexplained_exit, ending: known_error}

# A fallback's exception is the fatal one; a wrapper's, or that of clearing up, is not.
- {raises: "ModuleNotFoundError: No module named 'fused'", then: "During handling of the above exception\nTraceback (most recent call last):\n  File \"/srv/train.py\", line 42, in <module>\n  File \"/srv/fit.py\", line 7, in fit\nValueError: empty batch", cause: exception, line: "fit.py:7"}
- {raises: "FileNotFoundError: index.pkl", then: "During handling of the above exception\nTraceback (most recent call last):\n  File \"/srv/train.py\", line 42, in <module>\nZeroDivisionError: division by zero", cause: exception, line: "train.py:42"}
- {raises: "FileNotFoundError: index.pkl", then: "The above exception was the direct cause\nTraceback (most recent call last):\n  File \"/srv/train.py\", line 42, in <module>\nRuntimeError: set-up failed", cause: missing_file, says: raised again as RuntimeError}
- {raises: "FileNotFoundError: index.pkl", then: "During handling of the above exception\nTraceback (most recent call last):\n  File \"/srv/train.py\", line 42, in <module>\nNameError: name 'f' is not defined", cause: missing_file}
- {raises: "KeyError: 'a'", then: "During handling of the above exception\nTraceback (most recent call last):\n  File \"/srv/train.py\", line 90, in <module>\nValueError: no group", cause: exception}

# Messages of several lines, and advice that fits.
- {raises: "lightning.MisconfigurationException: You requested gpu: [0, 1]", then: " But your machine only has: [0]", cause: no_such_gpu}
- {raises: "RuntimeError: Error(s) in loading state_dict for A:", then: "\tMissing key(s): b.\n\tsize mismatch for c", cause: bad_checkpoint, says: "A: Missing key(s): b. size mismatch for c"}
- {raises: "ValueError: no rows", then: "Closing the file", cause: exception, says: "ValueError: no rows - "}
- {raises: "urllib.error.HTTPError: HTTP Error 429: Too Many Requests", cause: service_unavailable, retry: same}
- {raises: "requests.exceptions.HTTPError: 404 Client Error: Not Found for url: https://hub.example/a", cause: exception, retry: "no"}
- {raises: "TypeError: SFTTrainer.__init__() got an unexpected keyword argument 'tokenizer'", cause: unknown_argument, says: version mismatch}
- {log: "srun: error: Unable to allocate resources: Invalid account or account/partition combination specified", cause: bad_request, says: --account}
- {log: "step 9 loss 2.0\nSIGTERM received; saving the model", cause: terminated}
- {log: "Received SIGTERM, shutting down"}
- {log: "The run stops if SIGTERM received, after saving"}
- log: |
    terminate called after throwing an instance of 'gloo::EnforceNotMet'
      what():  [enforce fail at pair.cc:510] op.preamble.length <= op.nbytes. 1600 vs 160
    Fatal Python error: Aborted

    Thread 0x00007f03 (most recent call first):
      File "/srv/train.py", line 90 in <module>
  cause: mismatched_calls
  line: train.py:90
- {log: "RuntimeError: Socket Timeout", cause: startup_wait, says: "Retry: running it again as it is may help"}

# Early stops, and a script's word for a job that never got there.
- {log: "Epoch 4/30\nEpoch 4: early stopping", outcome: finished}
- {log: "step 9/90 loss 2.0\nEarly stopping: val_loss did not improve", outcome: finished}
- {log: "step 9/90 loss 2.0\nEarly stopping: no improvement for 1/3 epochs"}
- {log: "Early stopping: patience 3"}
- {log: "*** Best metric: 80.1 (epoch 3)", outcome: finished}
- {log: "Epoch 0/3 loss 0.9\nEpoch 1/3 loss 0.8\nEpoch 2/3 loss 0.7", outcome: finished}
- {log: "Epoch 1/3 loss 0.8\nEpoch 2/3 loss 0.7"}
- {log: "Epoch 0/24 loss 0.9\nEpoch 23/24 loss 0.7"}
- {log: "step {n}/90 loss 2.0\n", times: 9, then: "Training completed at Tue Mar  3 10:00:00 UTC 2026", says: stops short of the last step}
- {log: "step {n}/90 loss 2.0\n", times: 9, then: "Training finished", says: stops short of the last step}
- {raises: "KeyError: 'a'", then: "step {n}/90 loss 2.0\n", times: 9, says: the script's next command}
- {log: "step 39/90 loss 2.0\nKilled", then: "step {n}/90 loss 2.0\n", times: 9, says: the script's next command}
- {log: "step {n}/9 loss 2.0\n", times: 9, then: "Training finished at 10:02", outcome: finished}
- {log: "{'train_runtime': 9.1}\nStarting phase 2"}
