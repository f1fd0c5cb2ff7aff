"""What one stack shows, by the library code that it stands in."""

import re
from collections.abc import Iterable
from dataclasses import fields
from itertools import takewhile

from gpuwhy.model.stacks import AwaitedThread, Frame, ProcessStack, StackGroup, callees, own_frame

MAX_GROUPS = 8  # of like stacks, in a finding

_COLLECTIVES = re.compile(
    r"/torch/distributed/(distributed_c10d|_functional_collectives|rendezvous|elastic/utils/store)"
    r"|/horovod/\w+/mpi_ops|/deepspeed/comm/|/mpi4py/|/jax/experimental/multihost_utils"
)
# These block when a collective that was started earlier does not finish.
_SYNCS = re.compile(
    r"/torch/(autograd|cuda|nn/parallel|distributed/(?!checkpoint))|/jax/_src/(array|api|interpreters/pxla)"
    r"|/tensorflow/python/(eager/execute|client/session)"
)
_DDP_CALLS = ("_verify_param_shape_across_processes", "_sync_params_and_buffers")
_POINT_TO_POINT = frozenset({"send", "recv", "isend", "irecv", "batch_isend_irecv"})
_EXITS = frozenset({"_shutdown", "_exit_function", "_python_exit", "destroy_process_group"})
_PROMPTS = re.compile(r"/(pdb|bdb|code|getpass)\.py$|/(_pyrepl|debugpy|IPython|_pydevd_bundle)/")
_SERVERS = re.compile(
    r"/(uvicorn|gunicorn|hypercorn|waitress|werkzeug|tornado|gradio|streamlit|celery|kombu|pika"
    r"|kafka|rq|ipykernel|litserve)/|/socketserver\.py$|/aiohttp/web\.py$|/grpc/_server\.py$"
    r"|/sglang/srt/managers/scheduler\.py$|/vllm/v1/(engine/core|executor/multiproc_executor)\.py$"
)
_TRAINERS = re.compile(
    r"/torch/(optim|autograd|utils/data|nn/parallel)/|/transformers/trainer\.py$|/(pytorch_)?lightning/.*/loops/"
    r"|/keras/.*/train\w*\.py$|/(optax|megatron)/|/deepspeed/runtime/"
)
_SAVERS = re.compile(r"/torch/(serialization\.py|distributed/checkpoint/)|/(safetensors|orbax)/")
_THREAD_FIELDS = tuple(field.name for field in fields(AwaitedThread) if field.name != "role")
_POOL_WORKERS = re.compile(
    r"/(multiprocessing/pool|concurrent/futures/process|loky/process_executor)\.py$"
)
_CELLS = re.compile(r"/ipykernel_\d+/\d+\.py$|^<ipython-input-")
_LOADERS = re.compile(r"/torch/utils/data/|/torchdata/|/nvidia/dali/|/tensorflow/python/data/")
_LAUNCHERS = re.compile(
    r"/torch/(nn/modules/module\.py|autograd/|optim/|amp/|_dynamo/|_inductor/|_functorch/|cuda/graphs)"
    r"|/torchinductor_|/triton/|^<generated>"
)
_COMPILERS = re.compile(r"/torch/(_dynamo/convert_frame|_inductor/compile_fx)\.py$")
_GPU_COPIES = re.compile(r"/torch/nn/parallel/(comm|replicate|scatter_gather)\.py$")
# None of these waits for a GPU, as transformers or the user's own code may.
_CPU_LIBRARIES = frozenset({
    "stdlib", "numpy", "scipy", "pandas", "sklearn", "skimage", "PIL", "cv2", "matplotlib",
    "pyarrow", "datasets", "h5py", "librosa", "soundfile", "gym", "gymnasium", "wandb",
})  # fmt: skip


def _any(pattern: re.Pattern[str], frames: Iterable[Frame]) -> bool:
    return any(frame.package and pattern.search(frame.file) for frame in frames)


def collective_call(stack: ProcessStack) -> str:
    """The call, such as `barrier`, in which it waits for other ranks."""
    if any(frame.package == "torch" and frame.function in _DDP_CALLS for frame in stack.frames[:1]):
        return "DistributedDataParallel"
    if any(
        "/torch/distributed/elastic/rendezvous/" in frame.file for frame in callees(stack.frames)
    ):
        return "rendezvous"  # torchrun itself, before it has started the ranks
    inside = takewhile(lambda f: f.package and _COLLECTIVES.search(f.file), stack.frames)
    names = [frame.function for frame in inside]
    return next((name for name in reversed(names) if not name.startswith("_")), "".join(names[:1]))


def is_point_to_point(call: str) -> bool:
    return call in _POINT_TO_POINT


def in_sync(stack: ProcessStack) -> bool:
    """NCCL's calls return at once, so a rank waits at whatever next needs their result."""
    return _any(_SYNCS, stack.frames[:1]) and not stack.holds_gil


def runs_native_code(stack: ProcessStack) -> bool:
    """A library's computation, or the spin in which CUDA and MPI wait."""
    return stack.state == "R" and not stack.holds_gil and bool(stack.frames)


def is_exiting(stack: ProcessStack) -> bool:
    return any(frame.function in _EXITS for frame in callees(stack.frames))


def at_prompt(stack: ProcessStack) -> bool:
    """It waits for a person."""
    if any(frame.function == "_input_request" for frame in callees(stack.frames)):  # in a notebook
        return True
    return stack.state == "t" or stack.sleep == "terminal" or _any(_PROMPTS, callees(stack.frames))


def awaits_requests(stack: ProcessStack) -> bool:
    return stack.sleep == "accept" or _any(_SERVERS, stack.frames)


def may_await_requests(stack: ProcessStack) -> bool:
    """From a person, or from a thread that listens."""
    if stack.sleep == "terminal":
        return not _any(_PROMPTS, callees(stack.frames))
    return stack.others_listen and in_queue(stack)


def in_queue(stack: ProcessStack) -> bool:
    return any(frame.file.endswith(("/queue.py", "/queues.py")) for frame in callees(stack.frames))


def puts(stack: ProcessStack) -> bool:
    """It waits for room in a queue."""
    return in_queue(stack) and any(frame.function == "put" for frame in callees(stack.frames))


def line_in_child(stack: ProcessStack, child: ProcessStack | None) -> Frame | None:
    """A tool's own code, or the text of `python -c`, says less than the line that started it."""
    line = own_frame(child.frames) if child else None
    if line and (line.file.startswith("<") or (line.package and not in_loader(stack))):
        return None
    return line


def awaits_a_task(stack: ProcessStack) -> bool:
    """A worker of Ray, or of a pool, between tasks."""
    if any(f.package == "ray" and f.function == "main_loop" for f in stack.frames[:1]):
        return True
    inside = callees(stack.frames)
    return len(inside) == len(stack.frames) and _any(_POOL_WORKERS, inside) and in_queue(stack)


def runs_a_task(stack: ProcessStack) -> bool:
    """A pool's worker that has one, though it may be wholly a library's function."""
    return _any(_POOL_WORKERS, stack.frames) and not awaits_a_task(stack)


def awaits_workers(stack: ProcessStack) -> bool:
    """Through a queue, so that it does not show which of its children it waits for."""
    pooled = in_loader(stack) or awaits_pool(stack) or in_multiprocessing(stack)
    return pooled and not awaits_program(stack)  # as such a worker itself may


def in_a_cell(stack: ProcessStack) -> bool:
    """A notebook's kernel is running the user's code."""
    return any(_CELLS.search(frame.file) for frame in stack.frames)


def is_notebook(stack: ProcessStack) -> bool:
    return in_a_cell(stack) or any(frame.package == "ipykernel" for frame in stack.frames)


def may_be_blocked(stack: ProcessStack) -> bool:
    """Asleep, and not in a wait for other ranks or for its GPU."""
    return stack.state != "R" and not (collective_call(stack) or in_sync(stack))


def awaits_extension(stack: ProcessStack) -> bool:
    """PyTorch builds an extension under a lock file, which a killed build leaves behind."""
    return any(frame.file.endswith("/torch/utils/file_baton.py") for frame in stack.frames[:3])


def polls_a_file_lock(stack: ProcessStack) -> bool:
    return any(frame.package == "filelock" for frame in stack.frames[:1])


def polls_for_another(stack: ProcessStack) -> bool:
    """A library wakes now and then, but only to see whether another process is done."""
    return in_loader(stack) or polls_a_file_lock(stack) or awaits_extension(stack)


def waits_in_python(stack: ProcessStack) -> bool:
    """On something that the job's own code could name, as against a bare futex or a spin."""
    named = stack.sleep not in ("", "lock")
    return named or awaits_python_lock(stack) or awaits_child(stack) or in_loader(stack)


def trains(stack: ProcessStack) -> bool:
    return _any(_TRAINERS, stack.frames)


def saves(stack: ProcessStack) -> bool:
    return _any(_SAVERS, stack.frames)


def in_loader(stack: ProcessStack) -> bool:
    return _any(_LOADERS, callees(stack.frames))


def is_loader_worker(stack: ProcessStack) -> bool:
    return _any(_LOADERS, stack.frames)


def awaits_loader_workers(stack: ProcessStack) -> bool:
    """A rank that is in its loader, and does not fetch the batch itself."""
    return in_loader(stack) and not _fetches(stack)


def has_a_task(stack: ProcessStack) -> bool:
    """A loader's worker, or a pool's, that does not just wait for the next."""
    return _fetches(stack) or runs_a_task(stack)


def _fetches(stack: ProcessStack) -> bool:
    return any(frame.file.endswith("/torch/utils/data/_utils/fetch.py") for frame in stack.frames)


def launches(stack: ProcessStack) -> bool:
    """In a forward pass, a backward pass or an optimizer, where a host gives its GPU work."""
    # Lightning runs all of the user's step inside the optimizer.
    in_module = any(frame.file.endswith("/torch/nn/modules/module.py") for frame in stack.frames)
    return in_module or _any(_LAUNCHERS, callees(stack.frames))


def in_torch(stack: ProcessStack) -> bool:
    """Its innermost call is PyTorch's, or code that PyTorch has generated."""
    return stack.frames[0].package == "torch" or _any(_LAUNCHERS, stack.frames[:1])


def in_cpu_library(stack: ProcessStack) -> bool:
    return stack.frames[0].package in _CPU_LIBRARIES and not in_torch(stack)


def in_frameworks_backward(stack: ProcessStack) -> bool:
    """A framework makes the backward pass, so the user's deepest line only started the loop."""
    called = callees(stack.frames)
    loops = any(frame.package not in ("torch", "stdlib", "accelerate") for frame in called)
    return loops and any(frame.function == "backward" for frame in called)


def clears_gradients(stack: ProcessStack) -> bool:
    return any(frame.function == "zero_grad" for frame in callees(stack.frames))


def compiles(stack: ProcessStack) -> bool:
    return _any(_COMPILERS, stack.frames)


def in_data_parallel(stack: ProcessStack) -> bool:
    files = ("/torch/nn/parallel/data_parallel.py", "/torch/nn/parallel/parallel_apply.py")
    return any(frame.file.endswith(files) for frame in stack.frames)


def copies_between_gpus(stack: ProcessStack) -> bool:
    """As nn.DataParallel does with its module, inputs and outputs."""
    return in_data_parallel(stack) and _any(_GPU_COPIES, stack.frames)


def is_multiprocessings(stack: ProcessStack) -> bool:
    """A child that `multiprocessing` started, for the user or for itself."""
    return any("/multiprocessing/" in frame.file for frame in stack.frames[-1:])


def awaits_program(stack: ProcessStack) -> bool:
    return any(frame.file.endswith("/subprocess.py") for frame in callees(stack.frames))


def in_multiprocessing(stack: ProcessStack) -> bool:
    return any("/multiprocessing/" in frame.file for frame in callees(stack.frames))


def awaits_pool(stack: ProcessStack) -> bool:
    return any("/concurrent/futures/" in frame.file for frame in stack.frames[:4])


def awaits_child(stack: ProcessStack) -> bool:
    in_library = any(
        frame.package == "stdlib" and re.search(r"/(subprocess\.py|multiprocessing/)", frame.file)
        for frame in callees(stack.frames)
    )
    return stack.sleep == "child" or in_library


def awaits_socket(stack: ProcessStack) -> bool:
    """With a timeout, Python waits for a socket in poll."""
    return (
        stack.sleep in ("socket", "poll", "accept")
        and not in_loader(stack)
        and not awaits_child(stack)
    )


def wakes_for_data(stack: ProcessStack) -> bool:
    """An event loop in a short poll wakes for its timers too."""
    in_select = any(frame.function == "select" for frame in stack.frames[:1])
    return awaits_socket(stack) and (stack.sleep == "socket" or not in_select)


def awaited_thread(stack: ProcessStack) -> ProcessStack | None:
    if not (thread := stack.thread):
        return None
    shared = {name: getattr(thread, name) for name in _THREAD_FIELDS}
    return ProcessStack(stack.pid, stack.worker, **shared)


def awaits_python_lock(stack: ProcessStack) -> bool:
    """As against a bare futex, which Gloo and CUDA sleep on too."""
    inner = stack.frames[0] if stack.frames else None
    in_library = inner and inner.package in ("stdlib", "filelock")
    return (
        stack.sleep == "file_lock"
        or bool(in_library and stack.sleep in ("lock", ""))
        or bool(inner and inner.package == "filelock")
    )


def grouped(members: Iterable[tuple[int | None, ProcessStack, bool]]) -> tuple[StackGroup, ...]:
    """Each member is a rank, a stack and whether it waits. Their order is kept."""
    groups: dict[tuple[tuple[Frame, ...], bool], list[tuple[int | None, int]]] = {}
    for rank, stack, waiting in members:
        if stack.frames:
            groups.setdefault((stack.frames, waiting), []).append((rank, stack.pid))
    return tuple(
        StackGroup(
            tuple(sorted({rank for rank, _ in held if rank is not None})),
            tuple(pid for _, pid in held),
            waiting,
            frames,
        )
        for (frames, waiting), held in groups.items()
    )
