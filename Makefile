CHART := deploy/helm/tidemark
TOOLS := .testbed/bin
CRD := streamjobs.tidemark.dev.yaml
SHUFFLE_CRD := shuffles.tidemark.dev.yaml
SCRIPTS = .ci/run $(shell find deploy examples tests -name '*.sh')

.PHONY: help setup demo test-fast test test-kafka test-cluster test-install test-report lint crds bench-decisions bench-fleet bench-shuffle

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: ## Install Kubernetes, Helm and Flink into .testbed/
	@tests/testenv/setup.sh

demo: setup ## Watch Tidemark rescale a real Flink job
	@examples/demo.sh

test-fast: ## Run the unit and offline tests, which need no server and no setup
	cargo test --locked --lib --test offline

# Integration tests mostly wait for a poll, so more of them run at once than .cargo/config.toml sets.
test: setup test-fast ## Run the unit, offline, integration and e2e tests, except Kafka's
	tests/testenv/setup.sh tests
	cargo test --locked --doc
	cargo test --locked --test integration -- --test-threads 16
	cargo test --locked --test e2e

test-kafka: ## Run the client and the controller against a real Kafka broker and connector
	tests/testenv/setup.sh kafka
	cargo test --locked --test e2e -- --ignored kafka::

test-cluster: setup ## Run the image and the chart on a node with real pods (needs root); SCENARIOS selects
	tests/cluster/run.sh $(if $(BINARY),--binary $(BINARY)) $(SCENARIOS)

test-install: ## Install from the package and from Git, outside the checkout, and run the result
	tests/install.sh

test-report: ## Check the HTML report in headless Chromium
	cargo build --locked
	tests/report.sh

lint: setup ## Check the Rust, the scripts, the test job and the chart
	cargo fmt --check
	rustfmt --check tests/cluster/pause.rs
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --no-default-features -- -D warnings
	$(TOOLS)/shellcheck --external-sources --source-path=SCRIPTDIR $(SCRIPTS)
	@command -v mvn >/dev/null || { echo "missing prerequisite: mvn (Debian: maven)" >&2; exit 1; }
	mvn --batch-mode --quiet --file tests/testenv/job/pom.xml checkstyle:check
	$(TOOLS)/helm lint --strict --quiet $(CHART)
	$(TOOLS)/helm lint --strict --quiet $(CHART) --set shuffle.enabled=true

crds: ## Regenerate the CRDs, and the chart's copies, from the Rust types
	crd=$$(cargo run --locked --quiet -- crds) && printf '%s\n' "$$crd" | tee crds/$(CRD) >$(CHART)/files/$(CRD)
	crd=$$(cargo run --locked --quiet -- crds --shuffle) && printf '%s\n' "$$crd" | tee crds/$(SHUFFLE_CRD) >$(CHART)/files/$(SHUFFLE_CRD)

bench-decisions: ## Score the scaling decisions on simulated workloads; SCENARIOS selects them
	cargo bench --locked --bench decisions -- $(SCENARIOS)

# It measures the image's binary. The benchmark's own code needs no second optimised build.
bench-fleet: setup ## Measure CPU, memory and requests on fleets of steady jobs; CASES selects them
	deploy/build-rootfs.sh target/fleet
	cargo bench --locked --profile dev --bench fleet -- target/fleet/usr/bin/tidemark $(CASES)

bench-shuffle: ## Compare a Shuffle's ranges with equal widths on skewed sizes, and time them
	cargo bench --locked --bench shuffle
