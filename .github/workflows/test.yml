name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  core:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04]
        route: [venv, conda]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      ATTNLAB_SETUP: ${{ matrix.route }}
    steps:
      - uses: actions/checkout@v4
      - if: matrix.route == 'venv'
        uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: matrix.route == 'venv' && runner.os == 'macOS'
        run: brew install libomp
      - if: matrix.route == 'conda'
        uses: mamba-org/setup-micromamba@v2
      - run: ./run doctor
      - run: ./run test
