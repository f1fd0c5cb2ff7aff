"""Read the world: NVML, processes, logs, the kernel log and the host."""
