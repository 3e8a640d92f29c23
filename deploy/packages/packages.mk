# What a release publishes. docs/development.md tells how to make one.

# x86_64 or aarch64. The one that this machine is not is cross-compiled, and trained under QEMU.
ARCH = $(shell uname -m)
# The Debian whose libraries go into the image.
export BASE_IMAGE ?= debian:bookworm-slim

IS_NATIVE = $(filter $(ARCH),$(shell uname -m))
PORTABLE = deploy/packages/portable $(ARCH)
DIST_BINARIES = target/binaries/$(ARCH)

.PHONY: dist build-pgo pack dist-tools pack-tools emulator

# All that packing needs is fetched first, so that nothing is found missing after the long build.
dist: dist-tools ## Build and pack a release for ARCH, in target/dist/
	@$(MAKE) --no-print-directory -j1 build-pgo pack

build-pgo: emulator ## Only build its binaries, in target/binaries/
	@scripts/need nginx:nginx wrk:wrk h2load:nghttp2-client openssl:openssl taskset:util-linux readelf:binutils
	$(PORTABLE) scripts/build-pgo $(DIST_BINARIES) $(ARCH)-unknown-linux-gnu
	deploy/packages/check $(DIST_BINARIES)/*

pack: dist-tools ## Only pack those binaries
	@mkdir -p target/dist && find target/dist -type f ! -name "*[-_]$$(scripts/version)[-_.]*" -delete
	$(PORTABLE) deploy/packages/pack $(DIST_BINARIES) $(ARCH) target/dist

dist-tools: pack-tools emulator
ifneq ($(IS_NATIVE),)
	@scripts/need docker:docker.io
	@docker image inspect $(BASE_IMAGE) >/dev/null 2>&1 || docker pull --quiet $(BASE_IMAGE) || \
		{ echo "Please start the Docker engine, or set BASE_IMAGE to a Debian image that it has" >&2; exit 1; }
endif

pack-tools: .tools/pack/bin/syft
	@scripts/need dh:debhelper git:git jq:jq

emulator:
	@$(if $(IS_NATIVE),,scripts/need qemu-$(ARCH)-static:qemu-user-static)

# uv is for the tests.
.tools/pack/bin/syft:
	@scripts/conda .tools/pack syft=1.44 kubernetes-helm=4 wheel uv
