name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install PyTorch's CPU build, which is far smaller than the default
        run: |
          python -m venv .venv
          .venv/bin/pip install --quiet torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: |
            reports/index.html
            reports/gates.json

  goldens:
    name: goldens on ${{ matrix.os }}, Python ${{ matrix.python }} ${{ matrix.pins }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", pins: numpy==2.0.0 }
          - { os: ubuntu-latest, python: "3.15" }
          - { os: ubuntu-24.04-arm, python: "3.13" }
          - { os: macos-latest, python: "3.13" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: make goldens-python PYTHON=python PINS="${{ matrix.pins }}"
      - name: The portability gate, where the job above does not run it
        if: matrix.os != 'ubuntu-latest'
        run: |
          make .venv/.installed PYTHON=python
          .venv/bin/samebits gates -k portability --strict
