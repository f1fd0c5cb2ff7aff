"""Which thread does the work, and which one it waits for."""

import time

import pytest

from gpuwhy.collectors.stacks.sampling import MAX_PROCESSES, sample_job
from gpuwhy.daemon.recording.names import without_folders
from tests.stacks.sampled import functions, install, playing, settled

PRELUDE = """
import logging
from concurrent.futures import ThreadPoolExecutor
def start(target, *args, **options):
    thread = threading.Thread(target=target, args=args, **options)
    thread.start()
    time.sleep(0.03)
    return thread
def heartbeat():
    while True: time.sleep(0.01)
def other(lock=None):
    lock and lock.acquire()
    time.sleep(300)
def fetch():
    subprocess.run(["sleep", "300"])
def guarded(lock):
    with lock:
        time.sleep(300)
"""
MUTEX = """
import ctypes, types
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
lock = types.SimpleNamespace(acquire=lambda: libc.pthread_mutex_lock(mutex))
"""
# A younger thread that would be taken for the awaited one, if nothing told them apart.
DECOY = "start(lambda: time.sleep(300)); "
LOGS = "h = logging.Handler(); h.emit = lambda _: other(); logging.root.addHandler(h); "


@pytest.mark.parametrize(
    ("code", "role", "function"),
    [
        ("t = start(other); start(heartbeat); t.join()", "joined", "other"),
        ("start(other); start(heartbeat, daemon=True)", "joined", "other"),
        ("ThreadPoolExecutor().submit(other).result()", "joined", "other"),
        (f"lock = threading.RLock(); start(other, lock); {DECOY}lock.acquire()", "holder", "other"),
        (f"{LOGS}start(logging.error, 'a'); {DECOY}logging.error('b')", "holder", "other"),
        (f"{MUTEX}start(other, lock); {DECOY}lock.acquire()", "holder", "other"),
        (f"one = threading.Lock(); start(guarded, one); {DECOY}guarded(one)", "holder", "guarded"),
        ("start(other); start(heartbeat); queue.Queue().get()", "likely", "other"),
        ("from multiprocessing.pool import *; ThreadPool(3).apply(other)", "joined", "other"),
        ("start(other); start(threading.Event().wait).join()", "joined", "other"),
        ("start(other); a, b = socket.socketpair(); a.recv(1)", "likely", "other"),
    ],
)
def test_the_awaited_thread_comes_with_its_own_sleep(tmp_path, code, role, function):
    with playing(tmp_path, PRELUDE + code) as pid:
        stack, _ = settled(pid, lambda s, _: s.thread.role == role and s.thread.sleep == "timer")
        thread = stack.thread
        assert functions(thread)[0] == function and thread.wakeups and stack.peers == ()
        assert 280 < (thread.timeout or thread.deadline - time.monotonic()) <= 300


@pytest.mark.parametrize(
    "code",
    [
        "start(lambda: threading.Event().wait(300))",
        "threading.Timer(300, print).start()",
        "import asyncio; start(asyncio.run, asyncio.sleep(300))",
        "def run():\n while True: time.sleep(0.01)\nstart(run); time.sleep(0.3)",
        "def compute_stats():\n while True: pass\nstart(compute_stats)",
    ],
)
def test_any_thread_of_the_jobs_that_will_run_again_may_wake_a_queue(tmp_path, code):
    with playing(tmp_path, f"{PRELUDE}{code}\ndef takes(): queue.Queue().get()\ntakes()") as pid:
        settled(pid, lambda s, _: "takes" in functions(s) and s.thread.role == "likely")


def test_the_awaited_thread_is_followed(tmp_path):
    with playing(tmp_path, PRELUDE + "start(fetch); threading.Event().wait()") as pid:
        settled(pid, lambda s, sample: sample[s.thread.peers[0]].program == "sleep")


def test_a_recording_keeps_no_folder_of_the_awaited_threads_file(tmp_path):
    with playing(tmp_path, PRELUDE + "os.mkfifo('f'); start(lambda: open('f')).join()") as pid:
        stack, _ = settled(pid, lambda s, _: s.thread.file == str(tmp_path / "f"))
    thread = without_folders(stack).thread
    assert thread.file == "f" and thread.mount.startswith("a mount (")


def test_a_future_may_be_an_event_loops(tmp_path):
    code = """
import asyncio
start((loop := asyncio.new_event_loop()).run_forever)
asyncio.run_coroutine_threadsafe(asyncio.sleep(300), loop).result()
"""
    with playing(tmp_path, PRELUDE + code) as pid:
        stack, _ = settled(pid, lambda s, _: 280 < (s.thread.timeout or 0) <= 300.1)
        assert stack.thread.role == "joined"


@pytest.mark.parametrize(
    "pool",
    ["multiprocessing.Pool(1).apply(other)", "ProcessPoolExecutor(1).submit(other).result()"],
)
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])  # the last is 3.14's default
def test_a_pool_of_processes_leads_to_them(tmp_path, pool, method):
    code = f"""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
if __name__ == "__main__":
    multiprocessing.set_start_method("{method}")
    {pool}
"""
    with playing(tmp_path, PRELUDE + code) as pid:
        stack, _ = settled(pid, lambda s, seen: "other" in (functions(seen[p])[0] for p in s.peers))
        assert stack.thread is None


def test_a_deadlock_beside_background_threads_is_a_deadlock(tmp_path):
    install(tmp_path, "wandb/sender.py", "def send():\n while True: pass")
    code = """
import multiprocessing
from wandb import sender
def log_stats():
    while not threading.Event().wait(0.01): pass
def gpu_monitor():
    while True: pass
def deadlock(): queue.Queue().get()
(shared := multiprocessing.Queue()).put(bytes(1 << 20))
start(heartbeat), start(log_stats), time.sleep(0.3)
start(sender.send), start(gpu_monitor)
deadlock()
"""
    with playing(tmp_path, PRELUDE + code) as pid:
        settled(pid, lambda s, _: "deadlock" in functions(s) and s.sleep == "lock")
        seen = [
            s for _ in range(8) for s in sample_job("/proc", [pid]) if "deadlock" in functions(s)
        ]
        assert sum(not stack.others_run and not stack.thread for stack in seen) >= 5


@pytest.mark.parametrize("rest", ["trainer.join()", "while True: time.sleep(1)"])
def test_a_trainer_in_a_thread_leads_wherever_it_stands(tmp_path, rest):
    code = f"""
def epoch():
    while time.thread_time() < 1.1: pass
    queue.Queue().get()
trainer = start(epoch); start(heartbeat)
{rest}"""
    with playing(tmp_path, PRELUDE + code) as pid:
        stack, _ = settled(pid, lambda s, _: "epoch" in functions(s) and s.sleep == "lock")
        assert stack.cpu_seconds >= 1


def test_ray_trains_thread_leads_while_its_actor_waits_for_a_report(tmp_path):
    install(tmp_path, "ray/train/session.py", """
        import queue, threading
        def run(loop): loop()
        def get_next(loop):
            threading.Thread(target=run, args=(loop,)).start()
            queue.Queue().get()
    """)  # fmt: skip
    (tmp_path / "mine.py").write_text("import time\ndef loop(): time.sleep(300)")
    code = "import mine; from ray.train import session; session.get_next(mine.loop)"
    with playing(tmp_path, "sys.path.append('.'); " + code, name="site-packages/ray/w.py") as pid:
        settled(pid, lambda s, _: functions(s)[0] == "loop" and s.sleep == "timer")


def test_a_deep_stack_keeps_the_line_that_it_began_with(tmp_path):
    with playing(tmp_path, "def deep(n): deep(n - 1) if n else time.sleep(300)\ndeep(99)") as pid:
        stack, _ = settled(pid, lambda s, _: s.sleep == "timer" and functions(s)[0] == "deep")
        assert functions(stack) == ["deep"] * 31 + ["<module>"]


LOADER = """
def idle(pipe):
    (poller := select.poll()).register(pipe, select.POLLIN)
    while True: poller.poll(5000)
def stuck(pipe):
    a, b = socket.socketpair(); a.settimeout(5000); a.recv(1)
for number in range({workers}):
    if not os.fork():
        (stuck if number == {stuck} else idle)(os.pipe()[0])
def loads(): queue.Queue().get()
loads()
"""


def test_the_stuck_loader_worker_of_each_rank_is_read_whatever_its_age(tmp_path):
    def stuck(sample):
        return {one.worker for one in sample if "stuck" in functions(one)}

    with (
        playing(tmp_path, LOADER.format(workers=200, stuck=0), name="a.py") as first,
        playing(tmp_path, LOADER.format(workers=64, stuck=20), name="b.py") as second,
    ):
        for pid in (first, second):
            settled(pid, lambda s, all: "loads" in functions(s) and stuck(all.values()))
        sample = sample_job("/proc", [first, second], [first, second])
        assert stuck(sample) == {first, second} and len(sample) < MAX_PROCESSES / 3
