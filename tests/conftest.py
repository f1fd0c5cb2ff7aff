import os
import signal

pytest_plugins = ["tests.verdicts"]

# After `make test &`, Ctrl-C is ignored here and in every child, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The commands would otherwise ask this machine's Slurm, or look for one by DNS.
os.environ["SLURM_CONF"] = os.devnull

# Many containers set this, and each of the hundreds of agents would then compile gpuwhy anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
