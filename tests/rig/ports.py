"""Network ports in a made-up /sys, laid out as Linux does."""

LINK_COUNTERS = [
    "port_xmit_data",
    "port_rcv_data",
    "symbol_error",
    "port_rcv_errors",
    "link_downed",
    "link_error_recovery",
    "port_xmit_wait",
]


def write(folder, files):
    for name, value in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "draft").write_text(f"{value}\n")
        (folder / "draft").replace(path)


def port(sysfs, device, up=True, pci=None, files=(), **counters):
    """An InfiniBand port. `files` are others, by their path below the port's folder."""
    adapter = sysfs / "class/infiniband" / device
    usual = {f"counters/{name}": counters.get(name, 0) for name in LINK_COUNTERS} | {
        "link_layer": "InfiniBand",
        "rate": "400 Gb/sec (4X NDR)" if up else "10 Gb/sec (4X SDR)",
        "phys_state": "5: LinkUp" if up else "2: Polling",
        "state": "4: ACTIVE" if up else "1: DOWN",
    }
    write(adapter / "ports/1", usual | dict(files))
    if pci and not (adapter / "device").exists():
        (sysfs / "devices" / pci).mkdir(parents=True, exist_ok=True)
        (adapter / "device").symlink_to(sysfs / "devices" / pci)
    return adapter
