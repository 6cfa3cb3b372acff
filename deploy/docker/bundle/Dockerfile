# The images of the repository's Dockerfile, from the daemons that "make docker-bundle" has compiled.

# BUILDER supplies only the CA roots.
ARG BUILDER=alpine:3
FROM $BUILDER AS roots

FROM scratch AS base
# For ACME, and for Redis over TLS.
COPY --from=roots /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A new volume takes its owner from this directory.
COPY --chown=65532:65532 empty /data
VOLUME /data
USER 65532:65532
EXPOSE 3478/udp 3478/tcp

FROM base AS relayd
COPY --chmod=755 relayd /
ENV RELAYD_STATE_DIR=/data
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["/relayd", "health"]
ENTRYPOINT ["/relayd"]

FROM base AS rendezvousd
COPY --chmod=755 rendezvousd /
ENV RENDEZVOUSD_STATE_DIR=/data
EXPOSE 3479/udp
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["/rendezvousd", "health"]
ENTRYPOINT ["/rendezvousd"]
