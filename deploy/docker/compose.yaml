# docker compose up                            one node, which prints its URL
# COMPOSE_PROFILES=cluster docker compose up   and Redis, and a second node
#
# Any RENDEZVOUSD_ variable can go in a file called .env beside this one.
# docs/deploy.md is the manual.
name: punchthrough

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *confined
  # Published ports can pass through a proxy, which would hide the addresses
  # that punching needs.
  network_mode: host
  env_file:
    - {path: .env, required: false}

services:
  rendezvousd:
    <<: *node
    build: &build
      context: ../..
      dockerfile: deploy/docker/Dockerfile
      target: rendezvousd
    # The daemon refuses a blank --redis, --node-host or --public-host. A name
    # without = is set only if the shell or .env has it, and the profile adds the =.
    environment:
      - &redis-url RENDEZVOUSD_REDIS${COMPOSE_PROFILES:+=${RENDEZVOUSD_REDIS:-unix:///redis/socket}}
      # The profile's nodes share this machine, so its name reaches each at its own port.
      # This appends = and the first of the three names that is set, or nothing.
      - &node-host RENDEZVOUSD_NODE_HOST${COMPOSE_PROFILES:+${RENDEZVOUSD_NODE_HOST:+=}${RENDEZVOUSD_NODE_HOST:-${RENDEZVOUSD_PUBLIC_HOST:+=}${RENDEZVOUSD_PUBLIC_HOST:-${RENDEZVOUSD_DOMAIN:+=}${RENDEZVOUSD_DOMAIN:-}}}}
      - RENDEZVOUSD_PUBLIC_HOST
      - RENDEZVOUSD_DOMAIN
    volumes:
      # The first start makes the key here. The relay's secret derives from it.
      - state:/data
      - redis:/redis
    depends_on:
      redis: {condition: service_healthy, required: false}

  second:
    <<: *node
    profiles: [cluster]
    build: *build
    environment:
      - *redis-url
      - *node-host
      - RENDEZVOUSD_PUBLIC_HOST
      - RENDEZVOUSD_DOMAIN
      - RENDEZVOUSD_KEY_FILE=/first/server.key
      - RENDEZVOUSD_LISTEN=:3488
      - RENDEZVOUSD_ADMIN=9488
      # TLS, HTTP and AppGameKit are left to the first node, which has their ports.
      - RENDEZVOUSD_TLS_LISTEN=off
      - RENDEZVOUSD_HTTP_LISTEN=
      - RENDEZVOUSD_APPGAMEKIT=
      # --profile cannot tell the first node about Redis, so it ends in this error.
      - RENDEZVOUSD_ADMIN_HOST=${COMPOSE_PROFILES:-set COMPOSE_PROFILES=cluster in place of --profile}
    volumes:
      - second-state:/data
      - state:/first:ro
      - redis:/redis
    depends_on:
      rendezvousd: {condition: service_healthy}

  # It has no network: the nodes reach it by a socket in their shared volume.
  # It holds only leases, which the nodes renew, so it saves nothing.
  redis:
    <<: *confined
    profiles: [cluster]
    image: redis:7-alpine
    user: redis
    network_mode: none
    command: [redis-server, --port, "0", --unixsocket, /data/socket, --unixsocketperm, "666", --save, ""]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -s, /data/socket, ping]
      interval: 5s
      start_period: 30s

volumes:
  state:
  second-state:
  redis:
    # Writable by Redis, whichever container mounts it first.
    driver_opts: {type: tmpfs, device: tmpfs, o: mode=1777}
