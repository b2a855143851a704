# The entry points. Each is a script in scripts/, which reads these variables from the environment.
export PG PG_CONFIG DESTDIR OPTIMIZE BASE RUST_IMAGE IMAGE ENGINE SAVE

SEED ?= $(shell date +%s)
SECONDS ?= 60
SETUP ?= plain
# Bash would take this for its own timer.
unexport SECONDS

.PHONY: all run test test-quick test-assert test-upgrade test-package test-node test-mount test-image model soak bench lint install uninstall package package-libraries image stage clean help
.NOTPARALLEL:

all: ## Build the extension. Like install, it names the packages that are missing and installs none
	@scripts/build

run: ## Open psql on a private server, or run the SQL on standard input. PORT=n also listens on loopback
	@scripts/run $(PORT)

test: ## Run the tests. SUITE='leases jobs' picks directories of pgrx-tests/tests, TEST=word picks by name
	@scripts/test $(addprefix --test=,$(SUITE)) -- $(TEST)

test-quick: ## Run the tests of the rules, and of the calls that need only one server, on a library that is not optimized
	@OPTIMIZE=no scripts/test --lib $(addprefix --test=,leases waiting sharing jobs) -- $(TEST)

test-assert: ## The same on a PostgreSQL built with assertions, checking the WAL and the tables. Slow
	@scripts/test-assert $(addprefix --test=,$(SUITE)) -- $(TEST)

test-upgrade: ## Update from each release, and pg_upgrade to PostgreSQL 18 or NEW_PG=n. TEST=word picks by name
	@scripts/test-upgrade $(or $(NEW_PG),18) $(TEST)

test-package: ## Run the README's example from each package and a fresh clone, and upgrade the .deb and the rpm
	@scripts/test-setup
	@scripts/test-package
	@scripts/test-command-package

test-node: ## Test the Node library on the oldest Node that it claims and a recent one. Needs micromamba
	@scripts/test-node-versions

test-mount: ## Use beehive from a directory outside PostgreSQL 18, as CloudNativePG does
	@PG=$(or $(PG),18) scripts/test-mount

test-image: ## Build and run the images with buildah, on a stand-in for the official image. Slow, and needs root
	@scripts/test-image

model: ## Explore every order of a few calls and faults on the rules alone. About two minutes
	@scripts/model

soak: ## Check a history of clients under random faults. SEED=n SECONDS=n SETUP=async|patroni|patroni_asynchronous ARGS=--clients|--help
	@scripts/with-postgres $(if $(filter patroni%,$(SETUP)),patroni,faults) \
		cargo run --release -p beehive-soak -- --seed $(SEED) --seconds $(SECONDS) --setup $(SETUP) $(ARGS)

.PHONY: test-patroni
test-patroni: ## Soak a Patroni cluster through failovers, in synchronous mode and without it
	@scripts/with-postgres patroni cargo test --workspace --exclude beehive --test short_run -- --ignored

bench: ## Measure beside hand-written SQL, Redis and etcd. ARGS=--help lists the options
	@scripts/with-postgres rivals cargo run --release -p beehive-bench -- $(ARGS)

lint: ## Run the formatters, linters and type checkers
	@scripts/lint

install: ## Install into the server that PG_CONFIG names, under DESTDIR if given
	@scripts/install

uninstall: ## Remove what install put there
	@scripts/install --remove

package: ## Build the extension's tarball, and a .deb and an rpm each of it and of the command, in target/package
	@scripts/package

package-libraries: ## Build the Python, Node and Java libraries' packages in target/package
	@scripts/package-libraries

image: ## Build PostgreSQL with beehive, and the image that CloudNativePG mounts. BASE=image ENGINE=podman IMAGE=name SAVE=yes
	@scripts/image

stage: ## Keep a private PostgreSQL with beehive in it, for running cargo test by hand
	@scripts/stage

clean: ## Remove what was built
	cargo clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-17s %s\n", $$1, $$2 }' Makefile
	@printf '\nPG=15|16|17|18 or PG_CONFIG=/path/to/pg_config chooses the PostgreSQL for any of them.\n'
	@printf 'OPTIMIZE=no compiles the extension sooner, into a slow library that is only for tests.\n'
