"""Where the simulated job's processes stand. `count` is how often, of 40 looks."""

from dataclasses import replace

from gpuwhy.model.stacks import Frame, ProcessStack

_PYTHON = "/opt/conda/lib/python3.12"


def _own(file: str, line: int, function: str) -> Frame:
    return Frame(f"/home/demo/project/{file}", line, function)


def _stdlib(file: str, line: int, function: str) -> Frame:
    return Frame(f"{_PYTHON}/{file}", line, function)


def _library(file: str, line: int, function: str) -> Frame:
    return _stdlib(f"site-packages/{file}", line, function)


def _training(line: int) -> tuple[Frame, ...]:
    return _own("train.py", line, "train_epoch"), _own("train.py", 141, "main"), _MODULE


def _in_pipeline(call: Frame) -> ProcessStack:
    """Under NCCL it spins, waiting for the call's result."""
    return ProcessStack(0, 0, (call, _own("pipeline.py", 140, "step"), *_training(56)), state="R")


_MODULE = _own("train.py", 160, "<module>")
_BACKWARD = (
    _library("torch/autograd/graph.py", 824, "_engine_run_backward"),
    _library("torch/autograd/__init__.py", 353, "backward"),
    _library("torch/_tensor.py", 648, "backward"),
    *_training(57),
)
_HOROVOD = (
    _library("horovod/torch/mpi_ops.py", 1285, "synchronize"),
    _library("horovod/torch/optimizer.py", 271, "synchronize"),
    _library("horovod/torch/optimizer.py", 334, "step"),
    *_training(58),
)
_EVALUATE = (_own("train.py", 96, "evaluate"), _own("train.py", 143, "main"), _MODULE)
_LOADER = (
    _stdlib("selectors.py", 415, "select"),
    _stdlib("multiprocessing/connection.py", 1136, "wait"),
    _stdlib("multiprocessing/queues.py", 113, "get"),
    _library("torch/utils/data/dataloader.py", 1284, "_try_get_data"),
    _library("torch/utils/data/dataloader.py", 733, "__next__"),
    *_training(52),
)
_GET_ITEM = (
    _own("data.py", 88, "__getitem__"),
    _library("torch/utils/data/_utils/fetch.py", 52, "fetch"),
    _library("torch/utils/data/_utils/worker.py", 349, "_worker_loop"),
    _stdlib("multiprocessing/process.py", 108, "run"),
)

IN_BACKWARD = ProcessStack(0, 0, _BACKWARD, state="S", sleep="lock", count=34)
IN_FORWARD = ProcessStack(
    0, 0, (_own("model.py", 74, "forward"), *_training(55)), state="R", holds_gil=True, count=6
)
IN_A_STEP = IN_BACKWARD, IN_FORWARD
IN_LOGGING = ProcessStack(
    0, 0, (_own("metrics.py", 31, "log_norms"), *_training(61)), state="R", holds_gil=True, count=17
)
IN_A_SLOW_STEP = replace(IN_BACKWARD, count=19), replace(IN_FORWARD, count=4), IN_LOGGING
IN_RECEIVE = _in_pipeline(_own("pipeline.py", 112, "recv_gradients"))
IN_LOSS = _in_pipeline(_own("pipeline.py", 87, "average_loss"))
IN_SKIP = _in_pipeline(_own("pipeline.py", 79, "skip_batch"))
IN_HOROVOD = ProcessStack(0, 0, _HOROVOD, state="S", sleep="timer")
IN_EVALUATE = ProcessStack(0, 0, _EVALUATE, state="R")
IN_LOADER = ProcessStack(0, 0, _LOADER, state="S", sleep="poll")
LOCKED_WORKER = ProcessStack(0, 0, _GET_ITEM, state="S", sleep="lock")
