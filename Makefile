# Each target installs what it lacks. `make help` lists them.

PYTHON_TOOLS = .tools/python/bin
ACTIONLINT = .tools/actionlint/bin/actionlint
# The Cargo profile of the gate that test-interop builds, unless TIDEGATE_BINARY names one.
INTEROP_PROFILE ?= release

.PHONY: help setup build test test-build test-full test-interop test-capture interop-build interop-tools soak lint graphs
.DEFAULT_GOAL = help

help:
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /|/' | awk -F'|' '{printf "  make %-14s %s\n", $$1, $$2}'

setup:
	@scripts/need cc:build-essential cmake:cmake

build: setup ## Build target/release/tidegate
	cargo build --release --locked -p tidegate

test: test-build ## Unit, property, simulator and black-box tests
	@scripts/need openssl:openssl
	cargo test --locked --workspace

test-build: setup
	cargo build --locked --workspace --all-targets

test-full: test ## Those, other people's clients and servers, and each way to deploy
	@$(MAKE) --no-print-directory -j1 test-interop test-capture test-sites test-logs test-llm flood-check loom model test-deploy

test-interop: interop-build interop-tools ## Other people's clients and servers
	TIDEGATE_BINARY="$${TIDEGATE_BINARY:-$(CURDIR)/target/$(INTEROP_PROFILE)/tidegate}" \
		PATH="$$PATH:/usr/sbin" $(PYTHON_TOOLS)/pytest -s tests/interop

test-capture: interop-build interop-tools ## Captured pods and meshes, in network namespaces; needs root
	@scripts/need nft:nftables iptables-legacy:iptables ip:iproute2 /usr/bin/python3:python3
	TIDEGATE_BINARY="$${TIDEGATE_BINARY:-$(CURDIR)/target/$(INTEROP_PROFILE)/tidegate}" \
		PATH="$$PATH:/usr/sbin" $(PYTHON_TOOLS)/pytest tests/interop/capture.py tests/interop/capture_mesh.py

interop-build: setup
	$(if $(TIDEGATE_BINARY),,cargo build --profile $(INTEROP_PROFILE) --locked -p tidegate)

interop-tools: $(PYTHON_TOOLS)/pytest valkey
	@scripts/need curl:curl h2load:nghttp2-client nginx:nginx haproxy:haproxy promtool:prometheus \
		gunicorn:gunicorn wrk:wrk openssl:openssl unshare:util-linux pg_ctlcluster:postgresql \
		chromium:chromium chromedriver:chromium-driver pebble:pebble

soak: $(PYTHON_TOOLS)/pytest $(if $(TIDEGATE_BINARY),,build) ## Floods, reloads and faults for SOAK_MINUTES (30)
	@scripts/need gunicorn:gunicorn prlimit:util-linux
	$(PYTHON_TOOLS)/pytest -s tests/interop/soak.py

lint: setup $(PYTHON_TOOLS)/pytest $(ACTIONLINT) ## rustfmt, clippy, ruff, mypy, luacheck, shellcheck, actionlint, ESLint and tsc
	@scripts/need luacheck:lua-check shellcheck:shellcheck eslint:eslint tsc:node-typescript
	cargo fmt --all --check
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(PYTHON_TOOLS)/ruff format --check .
	$(PYTHON_TOOLS)/ruff check .
	$(PYTHON_TOOLS)/mypy --strict $$(git ls-files '*.py' | grep -v '^tests/') tests/fuzz/seed.py
	for script in settle restore; do cat proxy/src/fleet/bucket.lua proxy/src/fleet/$$script.lua | \
		luacheck - --quiet --filename $$script.lua --std lua51 --read-globals redis KEYS ARGV || exit; done
	luacheck tests/sites/config/flood.lua --quiet --std lua51 --globals init request
	shellcheck .ci/run tests/model/check scripts/* tests/deploy/base-images \
		$(addprefix deploy/packages/,check image pack portable debian/postinst debian/prerm debian/postrm)
	$(ACTIONLINT) .github/workflows/*.yml
	NODE_PATH=/usr/share/nodejs eslint --format unix proxy/src/admin/dashboard proxy/src/pass/solve.js
	tsc --project proxy/src/admin/dashboard/jsconfig.json
	tsc --project proxy/src/pass/jsconfig.json

graphs: setup ## Print each crate's modules, with those that they use
	cargo test --locked --quiet -p tidegate-tests --test architecture no_crate -- --nocapture

$(PYTHON_TOOLS)/pytest: tests/interop/requirements.txt
	@scripts/venv .tools/python -r $<
	@touch $@

$(ACTIONLINT):
	@scripts/conda .tools/actionlint actionlint=1.7

include tests/scopes.mk
include tests/sites/sites.mk
include tests/llm/llm.mk
include proof.mk
include loadtest/loadtest.mk
include tests/logs/logs.mk
include deploy/deploy.mk
include deploy/packages/packages.mk
