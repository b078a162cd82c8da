# make run [PORT=6380]        build the module, and start a server with it on 127.0.0.1
# make install                the module, under PREFIX (/usr) and DESTDIR
# make dist [DIST=dist]       a tarball, a .deb, the clients' packages and their checksums
# make node                   build the Node.js client, and set up its example
# make test [ARGS='-k lock']  the Rust tests, then the pytest suite
# make test-servers           the suite on each supported server, fetched from conda-forge
# make test-oldest            the client's connections on the oldest redis-py and hiredis
# make test-valgrind          the module's suite with the server under valgrind
# make fuzz [SECONDS=60]      fuzz the parsers and the decoders
# make soak [SECONDS=600]     every command for a long time, watching memory
# make lint                   formatting, clippy, ruff, the client's layers, mypy, Biome and tsc
# make bench [ARGS=--help]    server CPU and throughput, beside the alternatives
# make demo                   an incident replayed with and without cguard
#
# Each target installs what it lacks. REDIS_SERVER=path picks the server.

PORT ?= 6380
# Not /usr/local: Debian's redis-server.service may run code from /usr/lib alone.
PREFIX ?= /usr
DIST ?= dist
PYTHON ?= python3
REDIS_SERVER ?= redis-server
export PYTHON REDIS_SERVER

SERVERS ?= redis-server=7.0 redis-server=7.2 redis-server=8.8 valkey-server=9.1
OLD_SERVER := redis-server=6.2
PROMTOOL_FILE := .servers/promtool
fetched = .servers/$(subst =,-,$(1))/bin/$(firstword $(subst =, ,$(1)))

BIN := .venv/bin
VENV := .venv/installed
MODULE := target/release/libcguard.so
NODE_MODULES := node/node_modules/.installed
NODE_CLIENT := node/dist/.built
EXAMPLE_MODULES := examples/node/node_modules/.installed
UNCHANGED_MODULES := tests/adoption/unchanged/node_modules/.installed

NEEDS := $(addprefix need-,compiler server python packager node php postgres valgrind fuzzer)

.PHONY: build run install dist test test-servers test-oldest test-valgrind fuzz soak lint format bench demo venv node clean $(NEEDS)

build: need-compiler
	cargo build --release

# The server looks for the module relative to its data directory: hence the link.
run: build need-server
	@mkdir -p data && ln -sfn ../target data/target
	$(REDIS_SERVER) redis.conf.example --port $(PORT) --dir data

# Under sudo, or without cargo, it takes the module as it was last built: root often has no Rust, and
# would leave files in target/ that their owner cannot replace.
install: $(if $(SUDO_USER),,$(if $(shell command -v cargo),build))
	@test -f $(MODULE) || { echo "The module is not built: run 'make build' first, without sudo." >&2; exit 1; }
	@test -z "$$(find src -name '*.rs' ! -name tests.rs -newer $(MODULE))" || \
		echo "Warning: src/ has changed since the last 'make build'." >&2
	@packaging/install $(MODULE) "$(PREFIX)" "$(DESTDIR)"

dist: need-compiler need-python need-packager $(NODE_CLIENT)
	packaging/dist "$(DIST)"

test: build need-server need-packager need-php need-postgres $(VENV) node $(UNCHANGED_MODULES)
	cargo test
	$(BIN)/pytest --numprocesses 4 $(ARGS)

# The packages and examples do not depend on the server's version: `make test` covers them.
test-servers: build $(VENV)
	@scripts/fetch-servers $(SERVERS) $(OLD_SERVER)
	@scripts/fetch-promtool $(PROMTOOL_FILE)
	@set -e; for server in $(foreach server,$(SERVERS),$(call fetched,$(server))); do \
		$$server --version; \
		REDIS_SERVER="$(CURDIR)/$$server" OLD_REDIS_SERVER="$(CURDIR)/$(call fetched,$(OLD_SERVER))" \
			PROMTOOL="$(CURDIR)/$(PROMTOOL_FILE)" \
			$(BIN)/pytest --numprocesses 4 --ignore tests/adoption $(ARGS); \
	done

# The virtual environment has the newest versions. These are the floors in python/pyproject.toml.
test-oldest: build need-server $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --upgrade --target target/oldest \
		redis==5.0.0 hiredis==3.2.0
	PYTHONPATH="$(CURDIR)/target/oldest" $(BIN)/pytest --numprocesses 4 $(ARGS) \
		$(patsubst %,tests/client/test_client_%.py,connections topologies silence outages)

test-valgrind: build need-server need-valgrind $(VENV)
	CHECKED_SERVER=$(REDIS_SERVER) REDIS_SERVER=scripts/server-under-valgrind \
		$(BIN)/pytest --numprocesses 2 --timeout 900 --ignore tests/client --ignore tests/adoption $(ARGS)

fuzz: need-compiler need-fuzzer
	@test -x target/tools/bin/cargo-fuzz || cargo install --locked --root target/tools cargo-fuzz
	@set -e; for target in arguments stored; do \
		mkdir -p fuzz/corpus/$$target; \
		target/tools/bin/cargo-fuzz run --sanitizer none $$target fuzz/corpus/$$target fuzz/seeds/$$target \
			-- -max_total_time=$(or $(SECONDS),60); \
	done

soak: build need-server $(VENV)
	SOAK_SECONDS=$(or $(SECONDS),600) $(BIN)/pytest --capture=no tests/production/test_soak.py

lint: need-compiler $(VENV) $(NODE_MODULES)
	cargo fmt --all --check
	rustfmt --edition 2024 --check fuzz/targets/*.rs
	cargo clippy --all-targets -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 python
	cd node && npm run --silent lint

format: $(VENV) $(NODE_MODULES)
	cargo fmt --all
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	cd node && npm run --silent format

bench: $(NODE_CLIENT)
bench demo: build need-server $(VENV)
	$(BIN)/python -m $@ $(ARGS)

venv: $(VENV)

node: $(NODE_CLIENT) $(EXAMPLE_MODULES)

clean:
	rm -rf target fuzz/target .venv .servers dist
	rm -rf $(dir $(NODE_MODULES) $(NODE_CLIENT) $(EXAMPLE_MODULES) $(UNCHANGED_MODULES))

$(VENV): requirements-dev.txt python/pyproject.toml
	@scripts/install-missing python
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(NODE_MODULES): node/package.json node/package-lock.json
	@scripts/install-missing node
	cd node && npm ci --no-audit --no-fund
	@touch $@

$(NODE_CLIENT): $(NODE_MODULES) node/tsconfig.json $(wildcard node/src/*)
	rm -rf node/dist
	cd node && npm run --silent build
	@touch $@

$(EXAMPLE_MODULES): examples/node/package.json | $(NODE_CLIENT)
$(UNCHANGED_MODULES): tests/adoption/unchanged/package.json
$(EXAMPLE_MODULES) $(UNCHANGED_MODULES):
	@scripts/install-missing node
	cd $(@D:/node_modules=) && npm install --no-audit --no-fund
	@touch $@

$(NEEDS): need-%:
	@scripts/install-missing $*
