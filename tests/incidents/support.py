"""A scene whose every state goes to the real store."""

from dataclasses import replace

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.state import State
from tests.diagnosis.scene import SAMPLES_A_WINDOW, Scene
from tests.rig.cards import RTX4090, TRAINING

HOT = replace(TRAINING, power=0.19, clock=0.12, reasons=0x20, temp=52)


class Kept(Scene):
    def __init__(self, folder, card=RTX4090, count=2, **config):
        super().__init__(card, count)
        self.config, self.path = Config(state_dir=folder, **config), folder / store.FILE
        self.output, self.problem = IncidentOutput(), ""
        self.clock_error = 0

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
            self.publish()
        return self

    @property
    def state(self):
        return State(self.last, self.diagnosis, self.settings, (), self.config)

    def publish(self):
        try:
            self.output.publish(self.state)
            self.problem = ""
        except OutputError as error:
            self.problem = str(error)
        return self

    def train(self, seconds=1.0):
        return self.job().steps(seconds).load(self.all, TRAINING).run(4)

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
