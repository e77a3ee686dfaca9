# `docker build .` compiles everything. `make image` sets BINARIES=prebuilt, which needs no base image.
ARG BINARIES=compiled
ARG GO_IMAGE=docker.io/library/golang:1.25-bookworm
ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm

FROM ${GO_IMAGE} AS go

FROM ${RUST_IMAGE} AS compiled
COPY --from=go /usr/local/go /usr/local/go
ENV PATH=/usr/local/go/bin:$PATH
WORKDIR /source
COPY . .
RUN make dist && mv dist/image-root /image-root

FROM scratch AS prebuilt
COPY dist/image-root /image-root

FROM ${BINARIES} AS binaries

FROM scratch
LABEL org.opencontainers.image.title=Tortie org.opencontainers.image.licenses=Apache-2.0
COPY --from=binaries /image-root /
ENV PATH=/opt/cni/bin
ENTRYPOINT ["/opt/cni/bin/install-cni"]
