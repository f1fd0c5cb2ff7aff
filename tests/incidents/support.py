"""A scene whose every state goes to the real store."""

from dataclasses import replace

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.breakdown import PARTS, Advice, Breakdown, LostLine
from gpuwhy.model.progress import UnitTime
from gpuwhy.model.stacks import Frame
from tests.diagnosis.scene import SAMPLES_A_WINDOW, Scene
from tests.diagnosis.test_job_failed import raised
from tests.rig.cards import IDLE, RTX4090, TRAINING

HOT = replace(TRAINING, power=0.19, clock=0.12, reasons=0x20, temp=52)


def breakdown(step=1.0, unit="step", function="log_norms", line=117, **lost):
    """`lost` are the shares that are not the GPU's."""
    share, part = max(((share, part) for part, share in lost.items()), default=(0, "host"))
    shares = dict.fromkeys(PARTS, 0.0) | lost | {"gpu": 1 - sum(lost.values())}
    where = Frame("/home/ada/train.py", line, function)
    advice = Advice(f"{part}_code", f"Time is lost in {where}.", f"Call `{function}` less often.")
    fast = Advice("already_fast", "It is already fast.", "Only less work would shorten a step.")
    verdict = f"The GPU computes for {shares['gpu']:.0%}. {(advice if lost else fast).problem}"
    lines = (LostLine(where, share, part),) if lost else ()
    time = step and UnitTime(step, unit)
    return Breakdown(
        0, 5, time, shares, 1 / shares["gpu"], verdict, advice if lost else fast, lines
    )


class Kept(Scene):
    def __init__(self, folder, card=RTX4090, count=2, **config):
        super().__init__(card, count)
        self.config, self.path = Config(state_dir=folder, **config), folder / store.FILE
        self.output, self.problem = IncidentOutput(), ""
        self.clock_error = 0
        self.told = {}  # fields of each job's status, in place of the diagnosis's own

    @property
    def now(self):
        return self.last.wall_time

    def snapshot(self):
        right = super().snapshot()
        self.last = replace(right, wall_time=right.wall_time + self.clock_error)
        return self.last

    def run(self, windows):
        for _ in range(max(round(windows * SAMPLES_A_WINDOW), 1)):
            super().run(0)
            if self.told:
                jobs = tuple(replace(job, **self.told) for job in self.diagnosis.jobs)
                self.diagnosis = replace(self.diagnosis, jobs=jobs)
            self.publish()
        return self

    @property
    def state(self):
        return State(self.last, self.diagnosis, self.settings, (self.last,), self.config)

    def publish(self):
        try:
            self.output.publish(self.state)
            self.problem = ""
        except OutputError as error:
            self.problem = str(error)
        return self

    def train(self, seconds=1.0):
        return self.job().steps(seconds).load(self.all, TRAINING).run(4)

    def profiled(self, found, why_not=""):
        self.told |= {"breakdown": found, "unprofiled": why_not}
        return self

    def launch(self, name="train", user="ada"):
        """With new processes, and a log of its own."""
        self.printers.pop(name, None)
        started = 1.7e9 + self.time + self.clock_error
        job = self.job(name=name, started=started).load(self.all, TRAINING).jobs[name]
        workers = tuple(replace(w, pid=w.pid + 10 * int(self.time)) for w in job.workers)
        self.jobs[name] = replace(job, user=user, workers=workers)
        return self

    def learn(self, name="train", seconds=1.0, windows=4):
        """Its loss falls from 4 towards 1."""
        for _ in range(round(windows * SAMPLES_A_WINDOW)):
            done = self.printers[name].done if name in self.printers else 0
            self.steps(seconds, name, loss=round(1 + 3 / (1 + done * seconds / 40), 3)).run(0)
        return self

    def end(self, name="train"):
        del self.jobs[name]
        return self.load(self.all, IDLE)

    def heat(self, windows=2, gpu=1):
        """One spell, from its start until its finding has cleared."""
        self.load([gpu], HOT).run(windows)
        return self.load([gpu], TRAINING).run(4)

    def kill(self):
        self.output = IncidentOutput()
        return self.restart()

    def set_clock(self, error):
        self.clock_error = error
        return self

    def reboot(self):
        procfs = self.path.parent / f"proc-{self.time}"
        (procfs / "sys/kernel/random").mkdir(parents=True)
        (procfs / "sys/kernel/random/boot_id").write_text(procfs.name)
        self.config = replace(self.config, host=replace(self.config.host, procfs=str(procfs)))
        self.diagnosis, self.jobs, self.time = (
            replace(self.diagnosis, findings=()),
            {},
            self.time + 900,
        )
        return self.kill()

    def incidents(self):
        return queries.incidents(self.path)

    def job_report(self, name="train"):
        return queries.job_report(self.path, name)


def night(folder, **config):
    """Ada's `llama` finished, Bob's `vit` died, and `llama` ran again, slower, and finished."""
    scene = Kept(folder, **config).run(2)
    for name, user, seconds in (("llama", "ada", 1), ("vit", "bob", 1), ("llama", "ada", 2)):
        scene.launch(name, user).profiled(breakdown(seconds, host=1 - 0.9 / seconds))
        scene.learn(name, seconds, windows=10)
        if name == "vit":
            scene.say(*raised(1), name=name)
        else:
            scene.logs[name] = replace(scene.logs[name], stage="own_word")
        scene.steps(None, name).run(0).end(name).run(12)
    return scene
