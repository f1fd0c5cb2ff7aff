PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
DEV_READY := .venv/.dev-installed
SLOW := $(BIN)/pytest -m slow

.PHONY: run test lint generate verdicts tools stack bench bench-hub scorecard soak fuzz wheel deb lock test-tool-install \
	test-browser test-torchrun test-trainers test-systemd test-image test-helm test-compose test-slurm test-kills test-manual \
	test-dashboards draw-dashboards test-records test-ray test-stacks test-tensorboard test-cluster test-long

run: $(READY)
	@$(BIN)/python -m scripts.run

test: $(DEV_READY) tools
	$(BIN)/pytest -n 6 --dist worksteal --timeout 240

lint: $(DEV_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports

generate: $(DEV_READY)
	$(BIN)/python -m scripts.generate_docs
	$(BIN)/python -m gpuwhy.deploy.generator.generate
	$(BIN)/python -m dashboards.generate

# Freezes anew the findings that each scene and recording must give. Read the diff.
verdicts: $(DEV_READY)
	$(BIN)/pytest -q --freeze tests/diagnosis tests/network/test_findings.py tests/demo/test_stories.py

tools:
	@scripts/fetch_tools.sh

stack: $(READY) tools
	@$(BIN)/python -m scripts.stack

bench: $(DEV_READY) $(if $(TORCH_PYTHON),,.tools/torch/bin/torchrun)
	$(BIN)/python -m benchmarks.cost
	$(BIN)/python -m benchmarks.scan
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.commands

# About half an hour. For some of it: ARGS="large_job:public"
bench-hub: $(DEV_READY) tools
	$(BIN)/python -m benchmarks.hub $(ARGS)
	$(BIN)/python -m benchmarks.hub_history

# For example: make scorecard ARGS="--window 30 hang"
scorecard: $(DEV_READY) $(if $(TORCH_PYTHON),,.tools/torch/bin/torchrun)
	TORCH_PYTHON=$(or $(TORCH_PYTHON),.tools/torch/bin/python) $(BIN)/python -m benchmarks.scorecard $(ARGS)

soak: $(DEV_READY)
	$(BIN)/python -m benchmarks.soak

# The parsers.
fuzz: $(DEV_READY)
	$(BIN)/pip install -q atheris
	$(BIN)/python -m tests.fuzz

wheel: $(READY)
	rm -rf build dist/gpuwhy-*.whl
	$(BIN)/pip wheel -q --no-deps --wheel-dir dist .

# For the other processor: make deb ARCH=arm64, or amd64.
ARCH =
deb: $(READY)
	@$(BIN)/python -m scripts.deb.build $(ARCH)

# Renews requirements.lock, which pins what the package and the image are built from.
lock: $(READY)
	$(BIN)/pip install -q uv
	$(BIN)/python -m scripts.lock

# pipx and uv.
test-tool-install: $(DEV_READY)
	$(SLOW) tests/slow/test_tool_install.py

# The status page. Needs chromium.
test-browser: $(DEV_READY)
	$(BIN)/pip install -q playwright
	$(SLOW) tests/slow/browser

# Real PyTorch jobs.
test-torchrun: $(DEV_READY) .tools/torch/bin/torchrun
	$(SLOW) tests/slow/test_torchrun.py

# A real job on three stand-in nodes, with the hub. Needs root and iproute2.
# About an hour. For some: ARGS="-k frozen". Over NCCL, on a real GPU: CUDA=1
test-cluster: $(DEV_READY) tools .tools/torch/bin/torchrun
	$(SLOW) -n 3 tests/slow/cluster $(ARGS)

# More of `make test`, which would take CI past ten minutes.
test-long: $(DEV_READY) tools
	$(SLOW) -n 4 --dist worksteal --ignore tests/slow --ignore tests/dashboards

test-ray: $(DEV_READY) .tools/torch/bin/torchrun
	test -d .tools/ray || .tools/torch/bin/python -m pip install -q --target .tools/ray 'ray[train,tune]==2.61.0' joblib
	$(SLOW) tests/slow/test_ray.py

test-trainers: $(DEV_READY)
	test -x .tools/trainers/bin/python || $(PYTHON) -m venv .tools/trainers
	.tools/trainers/bin/pip install -q torch==2.13.0 transformers accelerate lightning
	$(SLOW) tests/slow/test_trainers.py

# The real writers of TensorBoard's files.
test-tensorboard: $(DEV_READY)
	test -x .tools/tensorboard/bin/python || $(PYTHON) -m venv .tools/tensorboard
	.tools/tensorboard/bin/pip install -q torch==2.13.0 tensorboard tensorboardX tensorflow-cpu pillow
	$(SLOW) tests/slow/test_tensorboard.py

# Installs each PyTorch that the table of layouts names: 30 GB. For some: ARGS="-k 2.14"
test-records: $(DEV_READY)
	$(BIN)/pip install -q uv
	$(SLOW) tests/slow/test_records.py $(ARGS)

# Real loaders, locks and notebooks.
test-stacks: $(DEV_READY) .tools/torch/bin/torchrun
	$(SLOW) tests/slow/test_stacks.py

# This and the next need root, and Debian's debootstrap, systemd-container, buildah, slurmd, slurmctld,
# slurm-client and munge. test-manual runs the manual's commands that need root or a network.
test-systemd: $(DEV_READY)
	$(SLOW) tests/slow/test_systemd.py tests/slow/test_deb.py

test-slurm: .tools/torch/bin/torchrun
test-image test-compose test-slurm test-manual: test-%: $(DEV_READY)
	$(SLOW) tests/slow/test_$**.py

# This and test-compose need their tools, or micromamba.
test-helm: $(DEV_READY) tools
	$(SLOW) tests/slow/test_helm*.py

# Through Grafana's npm packages. Needs Node.js 20 and Chromium.
test-dashboards: $(DEV_READY) tools tests/dashboards/npm/node_modules
	$(BIN)/pip install -q playwright
	$(SLOW) tests/dashboards

# Into build/dashboards. For some of the incidents: make draw-dashboards ARGS="hang dead-no-hub"
draw-dashboards: $(DEV_READY) tools tests/dashboards/npm/node_modules
	$(BIN)/pip install -q playwright
	$(BIN)/python -m tests.dashboards.draw $(ARGS)

tests/dashboards/npm/node_modules: tests/dashboards/npm/package-lock.json
	cd tests/dashboards/npm && npm ci
	@touch $@

# Random `kill -9`s of the agent.
test-kills: $(DEV_READY)
	$(SLOW) tests/slow/test_kills.py tests/slow/test_message_kills.py

.tools/torch/bin/torchrun:
	$(PYTHON) -m venv .tools/torch
	.tools/torch/bin/pip install -q torch==2.13.0 numpy

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	@touch $@

$(DEV_READY): $(READY)
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@
