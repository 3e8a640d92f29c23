# The init container of redirect mode. Any image that has `nft` will do.

ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM ${DEBIAN_IMAGE}
RUN apt-get update && apt-get install -y --no-install-recommends nftables && rm -r /var/lib/apt/lists/*
