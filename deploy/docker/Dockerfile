# From the repository's root:
#
#   docker build -f deploy/docker/Dockerfile --target rendezvousd -t rendezvousd .
#   docker build -f deploy/docker/Dockerfile --target relayd -t relayd .
#
# Compiling rendezvousd takes about 2 GiB of memory. bundle/Dockerfile makes the
# same images without compiling.

# The builder needs Go and CA roots, and nothing else. It cross-compiles, so no
# platform needs an emulator.
ARG BUILDER=golang:1.27
FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
ENV CGO_ENABLED=0 GOARCH=$TARGETARCH
COPY . /src
# This makes the directory that the images get as /data.
WORKDIR /empty

FROM build AS build-relayd
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    ["go", "-C", "/src", "build", "-trimpath", "-ldflags=-s", "-o", "/out/", "./cmd/relayd"]

FROM build AS build-rendezvousd
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    ["go", "-C", "/src", "build", "-trimpath", "-ldflags=-s", "-o", "/out/", "./cmd/rendezvousd"]

FROM scratch AS base
# For ACME, and for Redis over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
EXPOSE 3478/udp 3478/tcp

FROM base AS relayd
COPY --from=build-relayd /out/relayd /
# A new volume takes its owner from this directory.
COPY --from=build-relayd --chown=65532:65532 /empty /data
VOLUME /data
ENV RELAYD_STATE_DIR=/data
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["/relayd", "health"]
ENTRYPOINT ["/relayd"]

FROM base AS rendezvousd
COPY --from=build-rendezvousd /out/rendezvousd /
COPY --from=build-rendezvousd --chown=65532:65532 /empty /data
VOLUME /data
ENV RENDEZVOUSD_STATE_DIR=/data
EXPOSE 3479/udp
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["/rendezvousd", "health"]
ENTRYPOINT ["/rendezvousd"]
