"""Whether processes that `srun` or `multiprocessing` started meet anybody."""

import pytest

from gpuwhy.collectors.jobs.links import links_among

HERE, THERE = bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2])
SPAWN = """
import multiprocessing, os, socket, time
def work(local, ports):
    if os.environ["MEET"] == "variable":
        os.environ["MASTER_PORT"] = "29500"
    elif os.environ["MEET"] == "socket" and local:
        held = socket.create_connection(ports.get())
    elif os.environ["MEET"] == "socket":
        server = socket.create_server(("127.0.0.1", 0))
        ports.put(server.getsockname())
        held = server.accept()
    print(os.getpid(), file=open("pids", "a"), flush=True)
    time.sleep(300)
if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    ports = context.SimpleQueue()
    for local in range(2):
        context.Process(target=work, args=(local, ports)).start()
"""


@pytest.mark.parametrize(
    ("meet", "links"), [("no", ""), ("variable", "local"), ("socket", "local")]
)
def test_processes_that_meet_are_linked(scene, meet, links):
    scene.script("train.py", SPAWN, {"MEET": meet})
    scene.spread(scene.pids(2, "python"))
    assert scene.job().links == links


@pytest.mark.parametrize(
    ("ends", "port", "links"),
    [
        ([(40001, THERE, 29500)], 29500, "remote"),
        ([(29500, THERE, 40001)], 29500, "remote"),
        ([(40001, HERE, 29500)], 29500, "local"),
        ([(40001, THERE, 41000), (40002, THERE, 41001)], None, "remote"),
        ([(40001, THERE, 41000)], None, ""),
        ([(40001, THERE, 443), (40002, THERE, 443)], None, ""),
        ([(40001, THERE, 443), (40002, THERE, 443)], 29500, "local"),
    ],
)
def test_another_hosts_ranks_are_told_from_its_services(ends, port, links):
    table = {((HERE, near), (host, far)): n for n, (near, host, far) in enumerate(ends, 1)}
    assert links_among([{"socket:[1]"}, {"socket:[2]"}], table, port) == links
