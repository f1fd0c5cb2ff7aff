# The host's settings, its resources and what is left running on it.
# diagnosis/catalogue.py explains each field and trait.

findings:
  host_pressure:
    title: A job is short of memory, CPU or storage
    order: 95
    severities: [warning]
    traits: [slows_node]
    raised_when: >-
      A job is slowed by host memory, its CPU limit or a hung mount, or its disk or /dev/shm is
      nearly full.
    quiet_when: The GPUs stay busy; only another job is affected; the job only reads the full disk.
    hides: [job_slowdown, input_starved, straggler, job_stuck]
    causes: [memory_limit, node_memory, cpu_limit, blocked_mount, disk_full, shm_full]

  memory_growth:
    title: A job will run out of memory
    order: 92
    severities: [warning]
    raised_when: >-
      A job's host or GPU memory has grown steadily for 6 minutes, and at that rate runs out before
      the job ends.
    quiet_when: >-
      Start-up; a cache that levels off; memory that is given back each epoch; the page cache; a job
      that ends first.
    hides: [job_slowdown, input_starved]
    causes: [host_leak, loader_leak, shared_memory_leak, gpu_leak, leak_at_limit]

  iommu_translation:
    title: The IOMMU translates GPU peer-to-peer traffic
    order: 160
    severities: [warning]
    standing: true
    raised_when: >-
      On bare metal, direct GPU traffic (P2P or RDMA) would cross a translating IOMMU, or the kernel
      logs IOMMU faults.
    quiet_when: Virtual machines; IOMMU passthrough; cards without P2P; NVSwitch nodes without RDMA.
    causes: [iommu]

  acs_redirect:
    title: ACS redirects GPU peer-to-peer traffic
    order: 170
    severities: [warning]
    standing: true
    raised_when: >-
      On bare metal, direct GPU traffic (P2P or RDMA) would cross a PCIe switch with ACS redirect
      on.
    quiet_when: >-
      Virtual machines; cards without P2P; NVSwitch nodes without RDMA; ACS on a root port.
    causes: [acs]

  p2p_suspect:
    title: GeForce cards claim peer-to-peer access
    order: 180
    severities: [info]
    standing: true
    raised_when: The driver reports P2P between GeForce cards that have no NVLink.
    quiet_when: The cards have an NVLink bridge, or report no P2P.
    causes: [false_p2p]

  leftover_process:
    title: A dead job's rank still holds GPU memory
    order: 210
    severities: [warning]
    raised_when: A rank's launcher has exited, and the idle rank still holds GPU memory.
    quiet_when: Daemons, and detached jobs that still compute.
    hides: [job_idle]
    causes: [orphaned_rank]

causes:
  memory_limit:
    blame: job
    explanation: >-
      The job needs more host memory (RAM) than its limit, so the kernel keeps swapping it out or
      dropping its cached files.
    remedy: >-
      Ask for more memory (`--mem`, or the container's limit), or use fewer data-loader workers and
      less prefetching.

  host_leak:
    blame: job
    risk: true
    explanation: >-
      The training process keeps more and more host memory (RAM), and will be killed once none is
      left. Most often it appends tensors, outputs or samples to a list, or fills a cache without a
      bound. A cache that will stop growing looks the same until it does.
    remedy: >-
      Make sure that it saves a checkpoint before then. Look for what it keeps from each step:
      store `loss.item()` and not `loss`, and bound any cache. More memory (`--mem`, or the
      container's limit) buys time.

  loader_leak:
    blame: job
    risk: true
    explanation: >-
      The data-loader workers keep more and more host memory (RAM), and the job will be killed once
      none is left. Most often the dataset is a large Python list or dict: reading an item changes
      its reference count, so each forked worker ends up with its own copy.
    remedy: >-
      Make sure that it saves a checkpoint before then. Keep the dataset's items in a NumPy array,
      a tensor or an Arrow table, and bound any cache in it. Fewer workers, or
      `persistent_workers=False`, buy time.

  shared_memory_leak:
    blame: job
    risk: true
    explanation: >-
      The job keeps more and more shared or pinned memory, and will be killed once none is left.
      Most often it keeps tensors from the loader's batches, which arrive in such memory.
    remedy: >-
      Make sure that it saves a checkpoint before then. Keep a copy (`.clone()` or `.tolist()`) of
      only what is needed from a batch, and not the batch's own tensors.

  gpu_leak:
    blame: job
    risk: true
    explanation: >-
      The job holds more and more GPU memory, and will fail with an out-of-memory error once none is
      left. Most often it keeps tensors that are still attached to their autograd graph.
    remedy: >-
      Make sure that it saves a checkpoint before then. Store `loss.item()` or `.detach().cpu()`,
      and evaluate under `torch.no_grad()`. If `torch.cuda.memory_allocated()` stays level, it is
      only the allocator's cache: set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.

  leak_at_limit:
    blame: job
    explanation: >-
      The job has kept more and more host memory (RAM), and so little is left that it waits while
      the kernel swaps or drops cached files. It may be killed at any moment.
    remedy: >-
      Save a checkpoint and restart it from there. Then look for what it keeps from each step, in
      the process that the finding names.

  disk_full:
    blame: storage
    risk: true
    explanation: The job's next checkpoint or log line may fail for lack of space.
    remedy: >-
      Free some space, such as old checkpoints. `sudo lsof +L1` lists deleted files that still take
      it up.

  iommu:
    blame: node
    explanation: >-
      The IOMMU (the CPU's address translation for devices) is on. It can break direct PCIe
      transfers between GPUs (P2P), or to a network adapter: jobs hang silently, or get corrupted
      data.
    remedy: >-
      Turn the IOMMU off in the BIOS, or boot with `amd_iommu=off` or `intel_iommu=off`; `iommu=pt`
      is milder. `iommu=soft` has worked too. All give up DMA isolation. Without a reboot,
      `NCCL_P2P_DISABLE=1` avoids the hang, but sends all traffic through the host. For RDMA,
      `NCCL_NET_GDR_LEVEL=LOC` does the same.

  acs:
    blame: node
    explanation: >-
      ACS (a security setting of PCIe bridges) sends direct GPU-to-GPU traffic (P2P) through the
      CPU, which slows it or hangs it.
    remedy: >-
      Turn ACS off in the BIOS (`sudo lspci -vvv | grep ACSCtl` shows it), unless the host runs
      virtual machines. `NCCL_P2P_DISABLE=1` avoids a hang, but sends all traffic through the host.

  false_p2p:
    blame: node
    explanation: >-
      Standard drivers do not support direct PCIe transfers (P2P) between GeForce cards. Some
      versions claim to, and jobs then hang or compute wrong results.
    remedy: Unless the driver is patched for P2P on purpose, update it, or set `NCCL_P2P_DISABLE=1`.

  orphaned_rank:
    blame: job
    explanation: The launcher has exited and left this rank behind.
    remedy: Check with its user, then end it (`kill PID`) to free the memory.

  node_memory:
    blame: node
    explanation: >-
      The node has too little memory (RAM) for all that runs on it, so the job waits while the
      kernel frees some or swaps.
    remedy: >-
      See who holds it with `ps -eo pid,user,rss,comm --sort=-rss | head`. End or move the largest,
      and give jobs memory limits.

  cpu_limit:
    blame: job
    explanation: The job keeps using up its CPU quota, and the kernel pauses it each time.
    remedy: >-
      Raise the CPU limit (`--cpus`, or the pod's), or set `OMP_NUM_THREADS` and the number of
      data-loader workers to fit it.

  blocked_mount:
    blame: storage
    explanation: >-
      A file system does not answer: its server, or the network to it, is probably down.
    remedy: >-
      Look for its server in `sudo dmesg -T | tail`, and tell those who run the storage. The job
      usually goes on once it answers.

  shm_full:
    blame: job
    risk: true
    explanation: Data-loader workers and NCCL die with a bus error once shared memory is full.
    remedy: >-
      Remove what ended jobs have left in /dev/shm, give the container more (`--shm-size`), or use
      fewer data-loader workers.
