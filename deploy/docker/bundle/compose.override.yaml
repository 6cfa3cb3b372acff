# Compose merges this file into compose.yaml. It assembles the images from the
# daemons in this directory, so nothing is compiled on this machine.
services:
  rendezvousd:
    build: &build
      context: .
      dockerfile: Dockerfile
      args: {BUILDER: "alpine:3"}
  second:
    build: *build
