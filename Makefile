# make run [PORT=6380]       build the module, and start a server with it on 127.0.0.1
# make test [ARGS='-k lock'] the Rust tests, then the pytest suite
# make lint                  formatting, clippy, ruff and mypy
# make bench [ARGS=--help]   server CPU and throughput, beside the alternatives
# make demo                  an incident replayed with and without cguard
#
# Each target installs what it lacks. REDIS_SERVER=path picks the server.

PORT ?= 6380
PYTHON ?= python3
REDIS_SERVER ?= redis-server
export PYTHON REDIS_SERVER

BIN := .venv/bin
VENV := .venv/installed

.PHONY: build run test lint format bench demo venv clean need-compiler need-server

build: need-compiler
	cargo build --release

# The server looks for the module relative to its data directory: hence the link.
run: build need-server
	@mkdir -p data && ln -sfn ../target data/target
	$(REDIS_SERVER) redis.conf.example --port $(PORT) --dir data

test: build need-server $(VENV)
	cargo test
	$(BIN)/pytest --numprocesses 4 $(ARGS)

lint: need-compiler $(VENV)
	cargo fmt --all --check
	cargo clippy --all-targets -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: $(VENV)
	cargo fmt --all
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

bench demo: build need-server $(VENV)
	$(BIN)/python -m $@ $(ARGS)

venv: $(VENV)

clean:
	rm -rf target .venv

$(VENV): requirements-dev.txt
	@scripts/install-missing python
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

need-compiler need-server: need-%:
	@scripts/install-missing $*
