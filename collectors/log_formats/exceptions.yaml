# What an exception means. Each row is a regex, which is matched against `Type: message`, and an
# example, which a test reads. In each section the first match wins.

# Reasons that outrank the stall or fault which the same line reports.
first:
  wrapper:  # it only carries another exception, which follows it
    - ['Caught \w+ in (?:DataLoader worker|pin memory|replica)', 'KeyError: Caught KeyError in DataLoader worker process 0.']
    - ['^[\w.]*(?:RayTaskError|ProcessRaisedException|CheckpointException|RemoteTraceback|ExceptionGroup)\b', 'ray.exceptions.RayTaskError(KeyError): ray::train()']
    - ['Training failed due to worker errors|error raised in its creation task|failed to import on the worker', 'RuntimeError: Training failed due to worker errors:']
    - ['Graph execution error|: in user code:', 'ValueError: in user code:']
  interrupted:
    - ['^(?:\w+\.)*(?:KeyboardInterrupt|Abort\b)|killed by signal: Interrupt', 'KeyboardInterrupt: ']
  debugger_quit:
    - ['^[\w.]*BdbQuit', 'bdb.BdbQuit: ']
  hangup:
    - ['killed by signal: Hangup', 'RuntimeError: DataLoader worker (pid 7712) is killed by signal: Hangup.']
  gpu_fault:
    - ['uncorrectable (?:ECC|NVLink)|CUDA_ERROR_(?:ECC|NVLINK)_UNCORR|GPU is lost', 'RuntimeError: CUDA error: uncorrectable ECC error encountered']
  fabric:
    - ['system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY', 'RuntimeError: Error 802: system not yet initialized']
  small_shm:
    - ['killed by signal: Bus error|out of shared memory|shared memory\s?\(shm\)', 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.']
    - ['(?:</torch_|/dev/shm).*No space left|No space left.*/dev/shm|[Ii]nsufficient space in /dev/shm', 'RuntimeError: unable to write to file </torch_7_1>: No space left on device (28)']

then:
  quota:
    - ['Disk quota exceeded', 'OSError: [Errno 122] Disk quota exceeded']
  disk_full:
    - ['No space left on device|Not enough (?:free )?disk space', 'OSError: [Errno 28] No space left on device']
  io_error:
    - ['Stale (?:NFS )?file handle|Input/output error|Read-only file system', 'OSError: [Errno 116] Stale file handle']
    - ['[Tt]ransport endpoint (?:is not connected|shutdown)|Remote I/O error', 'OSError: [Errno 121] Remote I/O error']
  write_failed:
    - ['PytorchStreamWriter failed|unexpected pos \d+ vs \d+|File too large', 'RuntimeError: [enforce fail at inline_container.cc:603] . unexpected pos 64 vs 0']
    - ['Error while serializing: I/?[oO]|basic_ios::clear: iostream error', 'RuntimeError: basic_ios::clear: iostream error']
  out_of_memory:
    - ['ResourceExhaustedError|RESOURCE_EXHAUSTED.*(?:memory|allocat)', 'XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate 4GiB']
    - ['^(?:torch|cupy)[\w.]*OutOfMemoryError|CUDA_ERROR_OUT_OF_MEMORY|\[CUDA\]: out of memory|CUDNN_STATUS_ALLOC_FAILED', 'cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8 bytes']
    - ['No available memory for the cache blocks|larger than the available KV cache|can be stored in KV cache|Free memory on device .* is less than desired', 'ValueError: No available memory for the cache blocks.']
  host_memory:
    - ['running low on memory|^ray[\w.]*OutOfMemoryError', 'ray.exceptions.OutOfMemoryError: Task was killed']
    - ['^(?:[\w.]+\._Array)?MemoryError|Cannot allocate memory|can''t allocate memory|std::bad_alloc', 'OSError: [Errno 12] Cannot allocate memory']
  loader_killed:
    - ['DataLoader worker .* killed by signal: Killed', 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.']
  loader_crashed:
    - ['DataLoader worker .* killed by signal: (?:Segm|Abort|Floating|Illegal)', 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Aborted.']
  loader_terminated:
    - ['killed by signal: Terminated', 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Terminated.']
  node_failure:
    - ['NodeDiedError|because (?:its|the) node (?:has )?died', 'ray.exceptions.NodeDiedError: the node has died']
  died:
    - ['ActorDiedError|RayActorError|WorkerCrashedError|BrokenProcessPool|TerminatedWorkerError|WorkerLostError|KilledWorker', 'concurrent.futures.process.BrokenProcessPool: A process was terminated abruptly']
    - ['DataLoader worker .* exited unexpectedly|Pin memory thread exited|[Ww]orker(?: process)?(?: \d+)? (?:died|was killed)', 'RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly']
    - ['has abruptly died|died with <Signals\.SIGKILL|exit(?:ed with)? ?(?:code|status):? (?:-9|137)\b', 'RuntimeError: One of the subprocesses has abruptly died during map operation.']
    - ['(?i)\b(?:worker|child|(?:sub)?process)\b.{0,60} (?:(?:exited|died|terminated) (?:unexpectedly|abruptly)|unexpectedly (?:exited|died))', 'RuntimeError: Worker 3 exited unexpectedly']
  timeout:
    - ['RPC call to \w+ timed out|^[\w.]*DistStoreError|DEADLINE_EXCEEDED', 'TimeoutError: RPC call to execute_model timed out.']
  peer_closed:
    - ['closed by (?:remote )?peer|gloo/transport/tcp/(?:pair|unbound)', 'RuntimeError: Connection closed by peer']
    - ['NCCL communicator was aborted|remote process exited|Horovod has been shut down', 'HorovodInternalError: Horovod has been shut down.']
    - ['^[\w.]*(?:Rendezvous(?:Connection|Closed|State)Error|EngineDeadError|HorovodInternalError|CancelledError|SystemExit|TrainingFailedError)\b|^RuntimeError: cancelled', 'vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.']
    - ['DistNetworkError: .{0,80}(?:[Cc]onnection (?:was likely closed|reset)|recv|Broken pipe)', 'torch.distributed.DistNetworkError: failed to recv, got 0 bytes']
    - ['UnavailableError: .*(?:connect to all addresses|Socket closed|Connection reset)', 'UnavailableError: failed to connect to all addresses']
    - ['See (?:root cause|stack trace)|Collective ops is aborted|Worker failed with error', 'RuntimeError: Worker failed with error 1']
    - ['Engine (?:core initialization|process) failed|WorkerProc initialization failed', 'RuntimeError: Engine core initialization failed.']
  nccl_error:
    - ['NCCL [Ee]rror|NCCL operation .* failed|^nccl\w+Error', 'ncclSystemError: System call failed']

# Common mistakes, by their cause in the catalogue. They choose the advice, and not the culprit.
mistakes:
  port_in_use:
    - ['(?i)address already in use|EADDRINUSE', 'OSError: [Errno 98] Address already in use']
    - ['server socket has failed to listen on any local network address\.\s*$|another process is utilizing it|[Pp]ort \d+ is (?:already in use|not available)|Cannot find empty port', 'ConnectionError: Tried to launch distributed communication on port `29500`, but another process is utilizing it.']
    - ['Failed to bind to address|(?i:\bport\b.{0,30} (?:is )?(?:already )?(?:in use|occupied))', 'RuntimeError: Failed to bind to address [::]:1234']
  gpu_taken:
    - ['busy or unavailable|Free memory on device .* is less than desired', 'RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable']
  no_such_gpu:
    - ['invalid device ordinal|CUDA_ERROR_INVALID_DEVICE\b|Invalid device id|device >= 0 && device <', 'AssertionError: Invalid device id']
    - ['But your machine only has|No slot .* specified on host|but torch\.cuda\.device_count\(\) is [1-9]|device_id cuda:\d+ is out of range', 'MisconfigurationException: You requested gpu: [0, 1] But your machine only has: [0]']
    - ['(?:larger|greater|more) than the (?:total )?number of (?:available )?(?:GPUs|devices)|required GPUs exceeds the total', 'ValueError: World size (4) is larger than the number of available GPUs (2)']
    - ['(?i)(?:local.rank|gpu|device)(?: id| index| ordinal)? \d+ is out of (?:bounds|range)|Invalid CUDA ''?device|available GPUs \d+ is less than|(?:not enough|insufficient) (?:GPUs|devices)|only \d+ (?:GPUs?|devices?)(?: are| is)? (?:available|visible)', 'ValueError: Total available GPUs 4 is less than total desired GPUs 8']
  version_mismatch:
    - ['driver (?:on your system is too old|version is insufficient)|unsupported display driver|forward compatibility was attempted|[Dd]river/library version mismatch', 'RuntimeError: The NVIDIA driver on your system is too old (found version 11040).']
    - ['no kernel image|invalid device function|compiled with an unsupported toolchain|Unsupported gpu architecture|not compiled with CUDA|NCCL built in', 'RuntimeError: CUDA error: no kernel image is available for execution on the device']
    - ['undefined symbol|(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+'' not found|\.so[\d.]*: cannot open shared object|torchvision::nms does not exist', 'ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi']
    - ['CUDA version .* (?:mismatches|does not match)|compiled with different CUDA|cuDNN version incompatib|VERSION_MISMATCH|CUDAMismatchException|Mismatched NCCL version', 'RuntimeError: The detected CUDA version (11.8) mismatches the version that was used to compile PyTorch']
    - ['binary incompatibility|compiled using NumPy 1|multiarray failed to import|Numpy is not available|Descriptors cannot (?:not )?be created directly', 'ValueError: numpy.dtype size changed, may indicate binary incompatibility.']
    - ['^ImportError: cannot import name .* from .*-packages/|is required for a normal functioning|requires `?[\w-]+ ?[>=]=|does not recognize this architecture', 'ImportError: cannot import name ''cached_download'' from ''huggingface_hub'' (/opt/site-packages/huggingface_hub/__init__.py)']
    - ['^AttributeError: module ''(?:torch|numpy|transformers|tensorflow|jax|keras|PIL|triton)[\w.]*'' has no attribute|was removed in the NumPy|deprecated since version .* removed', 'AttributeError: module ''numpy'' has no attribute ''float''.']
    - ['^[\w.]*(?:VersionConflict|IncompatibleVersion)|(?i:\bversion mismatch|incompatible version|[>=]= ?\d[\w.]* is (?:used but incompatible|required))|only supports Ampere', 'AssertionError: MMCV==2.2.0 is used but incompatible.']
  no_gpu:
    - ['No CUDA GPUs are available|Found no NVIDIA driver|no CUDA-capable device|no GPUs found|No supported gpu backend|cuda\.is_available\(\) is False|Failed to infer device type', 'RuntimeError: No CUDA GPUs are available']
  missing_module:
    - ['^(?:ModuleNotFoundError|ImportError|[\w.]*PackageNotFoundError)\b|No module named', 'ModuleNotFoundError: No module named ''einops''']
  launch_settings:
    - ['environment variable \w+ expected, but not set|^KeyError: ''(?:LOCAL_RANK|RANK|WORLD_SIZE|MASTER_(?:ADDR|PORT)|SLURM_\w+)''', 'KeyError: ''LOCAL_RANK''']
    - ['process group has not been initialized|process group is not initialized|initialize the default process group twice', 'ValueError: Default process group has not been initialized, please make sure to call init_process_group.']
    - ['Unable to find (?:address|interface) for|network addresses of .* cannot be retrieved|does not match the number of tasks|number of tasks per node configured in SLURM', 'RuntimeError: [enforce fail at gloo/transport/tcp/device.cc:84] ifa != nullptr. Unable to find address for: eth0']
    - ['train_batch_size is not equal to|world[_ ]size.{0,40} (?:is not|must be) divisible', 'AssertionError: Check batch related parameters. train_batch_size is not equal to micro_batch_per_gpu * gradient_acc_step * world_size']
  bad_usage:
    - ['arguments are not used by the HfArgumentParser|Some keys are not used by the HfArg|^[\w.]*(?:UnrecognizedFlagError|ConfigCompositionException|MissingMandatoryValue|argparse\.ArgumentError)', 'ValueError: Some specified arguments are not used by the HfArgumentParser: [''--lr'']']
  unused_parameters:
    - ['Expected to have finished reduction|parameters that were not used in producing', 'RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one.']
  nan_loss:
    - ['loss scale already at minimum|(?i:\bloss (?:is|became) (?:nan|not finite)|\bnan (?:detected )?(?:in )?loss|found nan in local)', 'Exception: Current loss scale already at minimum - cannot decrease scale anymore.']
  different_models:
    - ['DDP expects same model across all ranks|appears not to match \w+ of the same param', 'RuntimeError: DDP expects same model across all ranks, but Rank 1 has 4 params']
  bad_checkpoint:
    - ['in loading state_dict|PytorchStreamReader failed|Error while deserializing header|invalid load key|Weights only load failed', 'RuntimeError: Error(s) in loading state_dict for Net:']
  no_access:
    - ['^PermissionError|gated repo|GatedRepoError|40[13] Client Error|api_key not configured', 'PermissionError: [Errno 13] Permission denied: ''/data''']
  service_unavailable:
    - ['\b(?:429|50[0234]) (?:Client|Server) Error|(?:HTTP Error|[Ee]rror code:|status code:?) (?:429|50[0234])\b|Too Many Requests|Service Unavailable|Bad Gateway|Gateway Time-?out|\(SlowDown\)|^[\w.]*RateLimitError', 'requests.exceptions.HTTPError: 502 Server Error: Bad Gateway for url: https://hub.example/a']
    - ['Temporary failure in name resolution|[Rr]ead (?:operation )?timed out|^[\w.]*(?:(?:Read|Connect)Timeout|ChunkedEncodingError|IncompleteRead|RemoteDisconnected)', 'socket.gaierror: [Errno -3] Temporary failure in name resolution']
  unknown_argument:
    - ['^TypeError: .{1,200} got an unexpected keyword argument', 'TypeError: Accelerator.__init__() got an unexpected keyword argument "even_batches"']
  missing_file:
    - ['^[\w.]*(?:FileNotFoundError|NotADirectoryError|EntryNotFoundError|DatasetNotFoundError)|No such file or directory', 'FileNotFoundError: [Errno 2] No such file or directory: ''train.jsonl''']
    - ['is not a local folder|does not appear to have a file named|[Nn]o file named|Repo id must be in the form|Incorrect path_or_model_id|Can''t load .* for ''|Can''t find a valid checkpoint', 'OSError: ckpt/last is not a local folder and is not a valid model identifier']
    - ['(?i)\b(?:file|path|directory|folder|checkpoint)\b.{0,200} (?:does not|doesn''t) exist', 'AssertionError: Data folder /data/coco does not exist']
    - ['(?i)\b(?:file|path|directory|folder|checkpoint|dataset)s? (?:\S{1,200} )?(?:was |is )?not found|\bno (?:valid )?(?:checkpoint|file)s? found|(?:could not|couldn''t|cannot|failed to) find (?:any |the )?(?:\w+ )?(?:file|checkpoint)s?\b|^IsADirectoryError', 'AssertionError: File not found: /data/a.json']
  device_mismatch:
    - ['(?:on|at|in|have) (?:the )?same device|convert cuda:\d+ device type tensor|Expected a ''cuda'' device type|must have its parameters and buffers on device|Cannot copy out of meta tensor|No backend type associated with device', 'RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!']
    - ['Input type \((?:torch\.cuda\.(\w+)\) and weight type \(torch\.\1|torch\.(\w+)\) and weight type \(torch\.cuda\.\2)\)|Tensors must be CUDA and dense|Expected object of (?:device type|backend)', 'RuntimeError: Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same']
    - ['is on (?:CPU|GPU), but expected|cannot be accessed from Triton|must be (?:a CUDA tensor|on CUDA)|[Ee]xpected \w+\.is_cuda|not on the expected device', 'RuntimeError: Tensor for argument #2 ''mat1'' is on CPU, but expected it to be on GPU']
  type_mismatch:
    - ['same dtype|[Ee]xpected (?:object of )?scalar type|following scalar types|[Ff]ound dtype \w+ but expected|expected dtype|Input type .* should be the same', 'RuntimeError: mat1 and mat2 must have the same dtype, but got Float and BFloat16']
    - ['not implemented for ''(?:Half|BFloat16|Long|Int|Float|Double|Bool|Byte)''|can''t be cast to the desired|unscale FP16 gradients|only support fp16 and bf16|unsupported ScalarType|dtypes match', 'RuntimeError: "addmm_impl_cpu_" not implemented for ''Half''']
  shape_mismatch:
    - ['cannot be multiplied|must match the (?:existing )?size|Sizes of tensors must match|is invalid for input of size|(?:size|shape) mismatch|each tensor to be equal size', 'RuntimeError: mat1 and mat2 shapes cannot be multiplied (32x512 and 768x10)']
    - ['to match target batch_size|[Tt]arget size .* input size|to have \d+ channels, but got|Dimension out of range|Expected [\w -]{2,40} input (?:to|for|\(got)|same number of dimensions|normalized_shape=|does not match the shape|match the broadcast shape|Expected size for first two dim', 'ValueError: Expected input batch_size (64) to match target batch_size (32).']
    - ['could not (?:be )?broadcast|cannot reshape|[Ii]ncompatible shapes|Shapes .* are incompatible|Dimensions must be equal|Trying to set a tensor of shape', 'ValueError: operands could not be broadcast together with shapes (3,) (4,)']
    - ['(?i)\b(?:shape|size|dimension)s? (?:mismatch|(?:do not|don.t|must) match)|must match mat2|have the same shape|is incompatible with the layer|should contain \d+ elements not|^[\w.]*(?:EinopsError|ScopeParamShapeError)', 'TypeError: dot_general requires contracting dimensions to have the same shape']
