name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-22.04
    timeout-minutes: 90
    container:
      # Debian 12, with a Node that the agents accept.
      image: node:22-bookworm
      # The tests make user, mount and network namespaces. --init reaps what they kill.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: |
          git config --system safe.directory '*'
          bash .ci/run
