# Every target sets up what it needs, starting with the virtual environment.

PYTHON ?= python3
COMPOSE ?= docker compose
PROMTOOL ?= promtool
# One more than the cores, because many tests wait for a server.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)

BIN := .venv/bin
ACCEPTANCE := ../shared/acceptance
FINISHED := posting language history logic-text
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# $(call unless,COMMAND,PACKAGE) names the Debian package if the command fails.
unless = $(shell ($(1)) >/dev/null 2>&1 || echo $(2))
HAS_HEADERS := import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")

.PHONY: demo test lint types pytest acceptance fuzz simulate chaos bench bench-peers soak soak-cluster check-deploy debian-packages

demo: .venv/runtime-installed
	@$(BIN)/postline demo $(ARGS)

test: .venv/dev-installed
	@$(MAKE) --no-print-directory --jobs=2 --keep-going pytest lint types acceptance

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# The source folders install under `postline`, which mypy can only learn from their paths.
types: .venv/dev-installed
	@mkdir -p build/typing/postline
	@for name in views adapters daemon; do ln -sfn ../../../$$name build/typing/postline/$$name; done
	$(BIN)/mypy

pytest: .venv/dev-installed
	$(BIN)/pytest --numprocesses=$(WORKERS) $(ARGS)

acceptance: .venv/runtime-installed
ifneq ($(wildcard $(ACCEPTANCE)/run.py)$(filter true,$(CI)),)
	POSTLINE="$(CURDIR)/$(BIN)/postline" $(BIN)/python -B $(ACCEPTANCE)/run.py $(addprefix $(ACCEPTANCE)/cases/,$(FINISHED))
else
	@echo "There is no $(ACCEPTANCE), so its cases were not run."
endif

# Random programs, judged by DuckDB, and mangled input: make fuzz SEEDS=0:20000 ARGS=--small
fuzz: .venv/dev-installed
	$(BIN)/python -m tests.views.fuzz $(or $(SEEDS),0:200) $(ARGS)
	$(BIN)/python -m tests.fuzz_inputs $(or $(SEEDS),0:200)

# The service over a fake disk, clock and network: make simulate SEEDS=0:10000
simulate: .venv/dev-installed
	$(BIN)/python -m tests.simulator $(or $(SEEDS),0:1000)

# Real faults on real servers: make chaos, or make chaos ARGS="--kills 200"
chaos: .venv/dev-installed
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks.bench $(ARGS)

# Beside Kafka Streams, Flink and Quix Streams, as docs/peers.md describes.
bench-peers: .venv/dev-installed
	$(BIN)/python -m benchmarks.peers $(ARGS)

soak: .venv/dev-installed
	$(BIN)/python -m tests.soak $(ARGS)

soak-cluster: .venv/dev-installed
	$(BIN)/python -m tests.cluster.soak $(ARGS)

check-deploy:
	$(COMPOSE) config --quiet
	$(PROMTOOL) check config --syntax-only deploy/prometheus/prometheus.yml
	$(PROMTOOL) test rules deploy/prometheus/alerts.test.yml

# The servers that the tests start, and what pip needs to build gssapi, which has no wheel for Linux.
debian-packages:
	@bash .ci/install-debian-packages $(call unless,command -v redis-server,redis-server) \
		$(call unless,command -v java,default-jre-headless) $(call unless,command -v mvn,maven) \
		$(call unless,command -v git,git) $(call unless,command -v setpriv,util-linux) \
		$(call unless,PATH=$$PATH:/usr/sbin command -v mosquitto,mosquitto) \
		$(call unless,command -v initdb || ls /usr/lib/postgresql/*/bin/initdb,postgresql) \
		$(call unless,PATH=$$PATH:/usr/sbin command -v krb5kdc,krb5-kdc) \
		$(call unless,PATH=$$PATH:/usr/sbin command -v kadmin.local,krb5-admin-server) \
		$(call unless,command -v chromium,chromium) $(call unless,command -v promtool,prometheus) \
		$(call unless,command -v systemd-analyze,systemd) \
		$(call unless,command -v krb5-config,libkrb5-dev) $(call unless,command -v cc,build-essential) \
		$(call unless,$(PYTHON) -c '$(HAS_HEADERS)',python3-dev)

$(BIN)/pip:
	@bash .ci/install-debian-packages $(call unless,$(PYTHON) -c 'import ensurepip',python3-venv)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Postline needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/runtime-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Postline into .venv"
	@$(INSTALL) --editable .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip debian-packages
	@echo "Installing Postline and its development tools into .venv"
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/runtime-installed
