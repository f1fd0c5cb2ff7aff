"""The agent's collectors, in the order in which they are run."""

# ruff: noqa: E501 (one row of a table a line)

from gpuwhy.collectors.host.collector import HostCollector
from gpuwhy.collectors.host.memory import MemoryCollector
from gpuwhy.collectors.host.ports import PortCollector, stale_ports
from gpuwhy.collectors.host.pressure import PressureCollector
from gpuwhy.collectors.jobs.collector import JobCollector, stale_jobs
from gpuwhy.collectors.logs.collector import LogCollector
from gpuwhy.collectors.logs.kernel import KernelCollector
from gpuwhy.collectors.nvml.collector import NvmlCollector, stale_gpus
from gpuwhy.collectors.requests import RequestCollector
from gpuwhy.collectors.stacks.collector import ProfileCollector, StackCollector
from gpuwhy.collectors.stacks.pools import is_pool_worker
from gpuwhy.collectors.tensorboard.collector import TensorBoardCollector
from gpuwhy.collectors.torch.collector import TorchCollector
from gpuwhy.daemon.live import CollectorRow

# fmt: off
COLLECTORS = (
    CollectorRow("requests", RequestCollector, lambda c: (c.state_dir,), lambda last, _: {"release_requested": last.release_requested, "mutes": last.mutes}),
    # Without persistence mode, NVML takes seconds to wake each GPU.
    CollectorRow("nvml", NvmlCollector, lambda c: (c.slow_interval, c.dcgm.enabled), stale_gpus, start_windows=2),
    CollectorRow("jobs", JobCollector, lambda c: (c.host.procfs, c.logs.discover, c.slow_interval, c.host.sysfs, is_pool_worker if c.stacks.enabled else None), stale_jobs),
    CollectorRow("logs", LogCollector, lambda c: (c.logs.paths, c.logs.patterns, c.interval, c.host.procfs)),
    CollectorRow("tensorboard", TensorBoardCollector, lambda c: (c.host.procfs, c.interval, c.slow_interval) if c.logs.discover else None),
    CollectorRow("kernel", KernelCollector, lambda c: (c.logs.kernel, c.interval) if c.logs.kernel else None),
    CollectorRow("ports", PortCollector, lambda c: (c.host.sysfs, c.network.exclude, c.slow_interval), stale_ports),
    CollectorRow("pressure", PressureCollector, lambda c: (c.host.procfs, c.host.sysfs, c.interval, c.slow_interval)),
    # A process's pages can't be read while it waits for a file server with its memory map locked.
    CollectorRow("memory", MemoryCollector, lambda c: (c.host.procfs, c.host.sysfs, c.slow_interval), longest_seconds=90),
    CollectorRow("host", HostCollector, lambda c: (c.host.procfs, c.host.sysfs, c.slow_interval), lambda last, _: {"host": last.host}),
    # Finding PyTorch's symbols reads about 100 MB, perhaps from a file server.
    CollectorRow("torch", TorchCollector, lambda c: (c.host.procfs, c.interval) if c.stacks.enabled else None, longest_seconds=30),
    CollectorRow("stacks", StackCollector, lambda c: (c.host.procfs,) if c.stacks.enabled else None, lambda *_: {"stacks": {}}, longest_seconds=90),
    CollectorRow("profiles", ProfileCollector, lambda c: (c.host.procfs,) if c.stacks.enabled else None, lambda last, _: {"profiles": last.profiles}, longest_seconds=90),
)
# fmt: on
