# The commands of .ci/run, side by side. `cargo xtask check-workflow` keeps the two lists equal.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"

jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        command:
          - cargo fmt --all --check
          - cargo xtask check-workflow
          - cargo xtask test
          - cargo xtask test --release --backend host --programs
          - cargo xtask test --release --backend cuda --programs
          - cargo xtask test --release --backend amdgpu --programs
          - cargo xtask test --release --backend all
          - cargo xtask test --release --backend none
          - cargo xtask test --target aarch64 --backend host --programs basic/
          - cargo xtask demo
          - cargo clippy --workspace --all-targets -- -D warnings
          - cargo clippy --package offload-core --features model-check --tests -- -D warnings
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: rustup component add clippy rustfmt
      # A test clones the checkout, which belongs to a user outside the container.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE/.git"
      - run: ${{ matrix.command }}
