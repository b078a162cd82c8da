# make run [PORT=6380]       build the module, and start a server with it on 127.0.0.1
# make test [ARGS='-k lock'] the Rust tests, then the pytest suite
# make test-servers         the suite on each supported server, fetched from conda-forge
# make test-valgrind        the module's suite with the server under valgrind
# make fuzz [SECONDS=60]    fuzz the parsers and the decoders
# make soak [SECONDS=600]   every command for a long time, watching memory
# make lint                  formatting, clippy, ruff and mypy
# make bench [ARGS=--help]   server CPU and throughput, beside the alternatives
# make demo                  an incident replayed with and without cguard
#
# Each target installs what it lacks. REDIS_SERVER=path picks the server.

PORT ?= 6380
PYTHON ?= python3
REDIS_SERVER ?= redis-server
export PYTHON REDIS_SERVER

SERVERS ?= redis-server=7.0 redis-server=7.2 redis-server=8.8 valkey-server=9.1
OLD_SERVER := redis-server=6.2
fetched = .servers/$(subst =,-,$(1))/bin/$(firstword $(subst =, ,$(1)))

BIN := .venv/bin
VENV := .venv/installed

.PHONY: build run test test-servers test-valgrind fuzz soak lint format bench demo venv clean need-compiler need-server

build: need-compiler
	cargo build --release

# The server looks for the module relative to its data directory: hence the link.
run: build need-server
	@mkdir -p data && ln -sfn ../target data/target
	$(REDIS_SERVER) redis.conf.example --port $(PORT) --dir data

test: build need-server $(VENV)
	cargo test
	$(BIN)/pytest --numprocesses 4 $(ARGS)

test-servers: build $(VENV)
	@scripts/fetch-servers $(SERVERS) $(OLD_SERVER)
	@set -e; for server in $(foreach server,$(SERVERS),$(call fetched,$(server))); do \
		$$server --version; \
		REDIS_SERVER=$$server OLD_REDIS_SERVER=$(call fetched,$(OLD_SERVER)) \
			$(BIN)/pytest --numprocesses 4 $(ARGS); \
	done

test-valgrind: build need-server need-valgrind $(VENV)
	CHECKED_SERVER=$(REDIS_SERVER) REDIS_SERVER=scripts/server-under-valgrind \
		$(BIN)/pytest --numprocesses 2 --timeout 900 --ignore tests/client -m 'not full_speed' $(ARGS)

fuzz: need-compiler need-fuzzer
	@test -x target/tools/bin/cargo-fuzz || cargo install --locked --root target/tools cargo-fuzz
	@set -e; for target in arguments stored; do \
		mkdir -p fuzz/corpus/$$target; \
		target/tools/bin/cargo-fuzz run --sanitizer none $$target fuzz/corpus/$$target fuzz/seeds/$$target \
			-- -max_total_time=$(or $(SECONDS),60); \
	done

soak: build need-server $(VENV)
	SOAK_SECONDS=$(or $(SECONDS),600) $(BIN)/pytest --capture=no tests/production/test_soak.py

lint: need-compiler $(VENV)
	cargo fmt --all --check
	rustfmt --edition 2024 --check fuzz/targets/*.rs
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
	rm -rf target fuzz/target .venv .servers

$(VENV): requirements-dev.txt python/pyproject.toml
	@scripts/install-missing python
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

need-compiler need-server need-valgrind need-fuzzer: need-%:
	@scripts/install-missing $*
