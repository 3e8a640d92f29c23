# The gate, tidegate-kube and the nft that `tidegate capture` runs, with the few libraries that they need.

ARG RUST_IMAGE=rust:1-slim-bookworm

FROM ${RUST_IMAGE} AS build
LABEL tidegate.stage=build
# After the compilers come the server and the clients that train the gate.
RUN apt-get update && apt-get install -y --no-install-recommends cmake g++ make nginx wrk nghttp2-client openssl \
    && { command -v llvm-profdata || rustup component add llvm-tools; }
WORKDIR /source
COPY . .
# Packed relocations save a megabyte. They need glibc 2.36, which the image brings with it.
ENV RUSTFLAGS="-C link-arg=-Wl,-z,pack-relative-relocs"
# For `tidegate --version`, since .git is not copied.
ARG TIDEGATE_COMMIT
RUN scripts/build-pgo /binaries && scripts/notices "$(uname -m)" >/NOTICES && gzip --no-name /NOTICES && rm -r target

FROM ${RUST_IMAGE} AS root
LABEL tidegate.stage=root
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates nftables
COPY --from=build /binaries /root-fs/usr/local/bin
COPY --from=build /NOTICES.gz /root-fs/usr/share/doc/tidegate/
COPY LICENSE /root-fs/usr/share/doc/tidegate/
# The package records let scanners see which libraries these are.
RUN cp /usr/sbin/nft /root-fs/usr/local/bin \
    && libraries=$(ldd /root-fs/usr/local/bin/* | grep -oE '/[^ ]+\.so[^ ]*' | sort -u) \
    && cp --parents -L -t /root-fs $libraries /etc/os-release /etc/ssl/certs/ca-certificates.crt \
    && mkdir -p /root-fs/var/lib/dpkg/status.d /state \
    && mkdir --mode 1777 /root-fs/tmp \
    && packages=$(for library in $libraries; do dpkg --search "*/${library##*/}"; done | cut -d: -f1 | sort -u) \
    && for package in nftables $packages; do \
        cp --parents -L -t /root-fs "/usr/share/doc/$package/copyright" \
        && dpkg --status "$package" >"/root-fs/var/lib/dpkg/status.d/$package" || exit; \
    done

FROM scratch
COPY --from=root /root-fs /
# A new volume takes its owner from here.
COPY --from=root --chown=65532:65532 /state /var/lib/tidegate
ENV PATH=/usr/local/bin \
    TIDEGATE_LISTEN=0.0.0.0:8080 \
    TIDEGATE_STATE_DIR=/var/lib/tidegate
USER 65532:65532
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=5s --start-period=10s CMD ["tidegate", "health"]
ENTRYPOINT ["tidegate"]
CMD ["run"]
