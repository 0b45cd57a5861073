name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_TERM_COLOR: always

jobs:
  checks:
    name: Lints and tests, on local servers
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/oncebox
            ~/.cargo/registry
          key: downloads-${{ hashFiles('Cargo.lock', 'tests/harness/src/java.rs') }}
          restore-keys: downloads-
      - run: .ci/run
      - name: Keep the chaos run's logs
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: chaos-logs
          path: target/tmp/chaos

  released:
    name: The released programs, beside today's
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - run: .ci/install
      - run: .ci/released

  containers:
    name: The demo, on servers in Docker
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      ONCEBOX_TEST_DOCKER: "1"
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo run --locked --example demo -- --real-kafka
      - name: No container is left
        run: timeout 60 sh -c 'while docker ps --all --quiet --filter name=oncebox_ | grep -q .; do sleep 1; done'
