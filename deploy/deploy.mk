# Tests of each way to deploy, on the real thing. Most need Docker and root; none needs an image registry.

KUBE_TOOLS = .tools/kube/bin
DEPLOY_TESTS = $(PYTHON_TOOLS)/pytest -s -x
DEPLOY_PARTS = test-chart test-api-server test-compose test-edge test-kubernetes test-injection test-install test-packages test-image

.PHONY: test-deploy $(DEPLOY_PARTS) deploy-build deploy-tools injection-tools test-shapes

test-deploy: ## The image, Compose, systemd, Kubernetes, the packages and cargo install
	@$(MAKE) --no-print-directory -j1 $(DEPLOY_PARTS)

test-chart: $(PYTHON_TOOLS)/pytest $(KUBE_TOOLS)/helm
	@scripts/need promtool:prometheus
	$(DEPLOY_TESTS) tests/deploy/test_chart.py tests/deploy/test_chart_monitoring.py

# Only etcd and kube-apiserver, on loopback.
test-api-server: deploy-build $(PYTHON_TOOLS)/pytest $(KUBE_TOOLS)/helm
	@scripts/need curl:curl openssl:openssl strip:binutils
	$(DEPLOY_TESTS) tests/deploy/test_storage.py tests/deploy/test_scaler.py tests/deploy/test_hpa.py \
		tests/deploy/test_policies.py tests/deploy/test_top.py tests/deploy/test_bypasses.py tests/deploy/test_pass_keys.py

test-compose: deploy-build deploy-tools $(KUBE_TOOLS)/helm
	tests/deploy/base-images machine app prometheus
	$(DEPLOY_TESTS) tests/deploy/test_compose.py

test-edge: deploy-build deploy-tools
	tests/deploy/base-images machine app
	@scripts/need pebble:pebble
	$(DEPLOY_TESTS) tests/deploy/test_edge.py tests/deploy/test_website.py

test-kubernetes: deploy-build deploy-tools $(KUBE_TOOLS)/helm
	tests/deploy/base-images machine app pause
	$(DEPLOY_TESTS) tests/deploy/test_kubernetes.py tests/deploy/test_cluster_policies.py

test-injection: injection-tools
	$(DEPLOY_TESTS) tests/deploy/test_injection.py

test-shapes: injection-tools ## How many of the manifests in the folder SHAPES the label protects
	@test -d "$(SHAPES)" || { echo "Please name a folder: make test-shapes SHAPES=charts" >&2; exit 1; }
	SHAPES="$(SHAPES)" $(DEPLOY_TESTS) -o python_functions=measure_shapes tests/deploy/test_injection.py

injection-tools: deploy-build deploy-tools $(KUBE_TOOLS)/helm
	@scripts/need iptables:iptables setpriv:util-linux
	tests/deploy/base-images machine app pause mesh

test-install: setup $(PYTHON_TOOLS)/pytest
	$(DEPLOY_TESTS) tests/deploy/test_install.py

# TIDEGATE_PACKAGES names a folder that `make dist` has filled. Without it the test packs the binaries itself.
test-packages: $(if $(TIDEGATE_PACKAGES),,deploy-build) deploy-tools pack-tools
	@scripts/need lintian:lintian qemu-aarch64-static:qemu-user-static
	tests/deploy/base-images machine app python
	$(DEPLOY_TESTS) tests/deploy/test_packages.py

test-image: deploy-tools $(KUBE_TOOLS)/helm
	tests/deploy/base-images rust
	$(DEPLOY_TESTS) tests/deploy/test_image.py

# TIDEGATE_BINARIES names a folder of binaries to test in place of those that `make test` builds.
deploy-build: $(if $(TIDEGATE_BINARIES),,test-build)

deploy-tools: $(PYTHON_TOOLS)/pytest
	@scripts/need docker:docker.io debootstrap:debootstrap curl:curl nsenter:util-linux strip:binutils
	@docker info >/dev/null || { echo "Please start the Docker engine" >&2; exit 1; }

$(KUBE_TOOLS)/helm:
	@scripts/conda .tools/kube \
		etcd kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm=4 docker-compose=5
