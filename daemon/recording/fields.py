"""The fields that a recording keeps, by class. Any other is left out, and reads as its default.

A recording goes into bug reports. List a field when a rule reads it, and only if it names no
person, host, file or project, or `privacy.py` replaces the name.
"""

_KEPT = {
    "Header": "format version written_by snapshots settings",
    "RecordedSettings": "window disable thresholds",
    "Snapshot": """
        time wall_time driver gpus jobs logs events host collectors simulated stacks profiles ports
        pressure records memory losses fleet after_gap
    """,
    "Driver": "state version cuda_version problem version_mismatch library_replaced",
    "Gpu": "card reading health processes lost instances reset_required",
    "Card": """
        index uuid model pci_bus_id minor_number architecture geforce virtual mig memory_total_bytes
        default_power_limit_watts max_sm_clock_hertz max_memory_clock_hertz thresholds_celsius
        pcie_max_generation pcie_max_width pcie_card_generation peers
    """,
    "Peer": "gpu p2p nvlink path",
    "Reading": """
        utilization memory_utilization sm_active tensor_active dram_active graphics_active
        power_watts power_limit_watts sm_clock_hertz memory_clock_hertz core_celsius memory_celsius
        memory_used_bytes pstate throttle_reasons pcie_receive_rate pcie_transmit_rate
        nvlink_receive_rate nvlink_transmit_rate mean_utilization
    """,
    "Health": """
        links fabric thermal_share margin_celsius fan_ratio pcie_generation pcie_width pcie_replays
        ecc_corrected_volatile ecc_uncorrected_volatile ecc_corrected_aggregate
        ecc_uncorrected_aggregate remapped_rows_correctable remapped_rows_uncorrectable
        remap_pending remap_failed retired_pages_single_bit retired_pages_double_bit
        retirement_pending memory_reserved_bytes encoder_utilization decoder_utilization
        vgpu_licensed recovery fabric_faults joules_since_reset
        sram_threshold_exceeded unrepairable_memory
    """,
    "Link": "index state remote_type remote_gpu errors",
    "MigInstance": """
        id profile memory_total_bytes memory_used_bytes memory_reserved_bytes pids sm_active
        tensor_active dram_active graphics_active
    """,
    "GpuProcess": "pid memory_bytes",
    "Job": """
        job_id user launcher workers world_size cpu_seconds setup on_demand listens oom_kills exits
        had_gpu links
    """,
    "Exit": "pid rank time status expected",
    "Worker": """
        pid rank gpus gpu_memory_bytes cpu_cores children_cpu_cores io_rate in_disk_wait orphaned
        node
    """,
    "JobSetup": "nccl_settings shm_bytes memlock_bytes",
    "JobLog": "files progress_bytes stderr_of progress stage",
    "Progress": """
        step total divergence counter steps_made jumps interruptions moves throughput trials
        run_step run_total
    """,
    "Throughput": "kind value resolution reports",
    "StoredLoss": "divergence",
    "Divergence": "first last_good reports masked of_one_mean",
    "Pressure": "memory cpu mounts",
    "Memory": "own_stall host_stall limit_bytes host_available swapped_bytes major_faults",
    "HostMemory": "time used_bytes free_bytes limit_bytes in_cgroup shared_bytes ranks",
    "CpuLimit": "cores throttled",
    "Mount": "device kind shared_memory written blocked free_bytes total_bytes",
    "Point": "step epoch",
    "Event": """
        kind library code incident detail missing_ranks reporting_ranks ready_ranks world_size
        subgroup reporters_hidden fatal startup waited_seconds repeat_seconds operation sequence
        exit_code xid sxid pci_bus_id pid timestamp file line job_id past local_rank tasks exception
        raised_as raised_from mistake port gpu_memory location
    """,
    "GpuMemory": "requested total free allocated unused own other_pid other_bytes",
    "Host": """
        kernel cpu_vendor virtual fabric_manager_running slots pci_gpus nvswitches rdma
        fabric_manager_seen fabric_manager_lapsed
    """,
    "Slot": "iommu iommu_unknown acs_bridges acs_unknown card_width",
    "Port": """
        device number state kind physical_state was_up gigabits best_gigabits receive_bytes
        transmit_bytes receive_rate transmit_rate errors saturated board
    """,
    "Frame": "file line function",
    "JobStacks": "time processes seconds",
    "ProcessStack": """
        pid worker frames unread program state sleep file mount holds_gil others_run uses_mpi
        cpu_seconds wakeups io_bytes count others_listen thread gloo_waits ran_backward deadline
        timeout peers remote position feeds
    """,
    "AwaitedThread": """
        frames sleep wakeups role file mount deadline timeout peers remote cpu_seconds
    """,
    "TorchRecords": """
        pid version backward_passes unrecorded groups collectives late_seconds traffic
    """,
    "Traffic": "seconds passed_bytes sent_bytes repeats span backend operation dtype group_size",
    "Group": "backend name members default queued spaced",
    "Collective": """
        backend group sequence operation queued_at open values dtype peer timeout location batched
    """,
    "CollectorStatus": "name up dropped",
    # At the hub.
    "Fleet": "nodes current",
    "Node": "name instance cluster job_ids report heard_at problem silent_since listed",
    "NodeReport": "format time jobs findings warming_up in_full",
    "JobStatus": "job running states pace outcome source breakdown training_seconds report",
    "Pace": "step total step_seconds backward_passes backward_pass_seconds",
    "Outcome": "result finish basis cause ranks",
    "JobReport": "job_id user size ranks stalled background",
    "Background": """
        watched_seconds unit_seconds paused_seconds stood_seconds computed serves awaits_task
        finished exit_statuses log_grows network_moves network_read traffic_known found_running
        apart uncounted
    """,
    "RankStatus": """
        worker state source seconds seconds_on_line collective call resource stack unsettled groups
        collectives backward_passes spins busy paused_seconds
    """,
    "Resource": "cause phrase outlook seconds_left holder child line",
    "Breakdown": "wall_time seconds step shares best_speedup verdict advice lines ranks exchange",
    "Advice": "cause problem change",
    "LostLine": "location share part cause ranks stacks",
    "RankTime": "pid rank gpus shares late_seconds node",
    "Exchange": "path share on_gpu advice step_bytes rate path_rate estimated",
    "Finding": """
        code severity summary evidence cause job_id culprits missing_ranks suspect_ranks fatal
        affected_gpus lost_share predates_slowdown pids watts retry variant ended_by location stacks
        id since age_seconds muted_until ends_at began_at last_seen_at signs user node
        found_at_start job_ended
    """,
    "Culprit": "gpu rank node",
    "StackGroup": "ranks pids waiting frames",
    "Sign": "device name code severity cause summary gpu ends_at",
}
KEPT_FIELDS = {kind: tuple(names.split()) for kind, names in _KEPT.items()}
