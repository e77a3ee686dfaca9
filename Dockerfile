# A plain build compiles everything. `make image` builds the target `prebuilt`, which needs no base image.
ARG GO_IMAGE=golang:1.25-bookworm
ARG RUST_IMAGE=rust:1.95-bookworm

FROM scratch AS empty
LABEL org.opencontainers.image.title=Tortie org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/local/bin:/opt/cni/bin
ENTRYPOINT ["/opt/cni/bin/install-cni"]

FROM empty AS prebuilt
COPY dist/image-root /

FROM ${GO_IMAGE} AS go

FROM ${RUST_IMAGE} AS build
COPY --from=go /usr/local/go /usr/local/go
ENV PATH=/usr/local/go/bin:$PATH
WORKDIR /source
COPY . .
RUN make dist

FROM empty
COPY --from=build /source/dist/image-root /
