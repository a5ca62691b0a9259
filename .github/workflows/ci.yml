# Checked with actionlint, but not yet run.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  quick:
    name: Quick tests (${{ matrix.os }}, Python ${{ matrix.python }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.10" }
          - { os: ubuntu-24.04, python: "3.14" }
          - { os: macos-15, python: "3.12" }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Build
        # Without isolation, torch is downloaded once instead of twice.
        run: |
          pip install --no-cache-dir torch numpy ninja "setuptools>=70.1"
          pip install --no-cache-dir --no-build-isolation -e ".[dev]"
      - run: pytest

  full:
    name: Every check
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # .ci/run needs Debian and root
    timeout-minutes: 120
    env:
      PIP_FIND_LINKS: /opt/cpu-torch
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v5
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2 # for the lowest and the newest Python
      - name: Install the CUDA compiler
        run: |
          curl --fail --location --output /tmp/cuda-keyring.deb \
            https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg --install /tmp/cuda-keyring.deb
          apt-get update -qq
          apt-get install -qq --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
      - name: Download the CPU-only torch that .ci/install names
        # With the whole index, pip would also take a CPU-only torch for the CUDA build.
        run: |
          mkdir "$PIP_FIND_LINKS"
          pip download --no-deps --dest "$PIP_FIND_LINKS" --index-url https://download.pytorch.org/whl/cpu \
            "$(grep -o 'torch==[0-9.]*+cpu' .ci/install)"
      - run: .ci/run
