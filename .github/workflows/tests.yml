# The tests, on the systems and browsers that a class will bring, and with the oldest libraries allowed.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Linux, os: ubuntu-latest, python: "3.13", browser: chromium, pyodide: true }
          - { name: Windows, os: windows-latest, python: "3.13", browser: chromium }
          - { name: macOS, os: macos-latest, python: "3.13", browser: chromium }
          - { name: Intel macOS, os: macos-15-intel, python: "3.12", browser: chromium }
          - { name: Firefox, os: ubuntu-latest, python: "3.13", browser: firefox, pyodide: true, tests: tests/browser }
          - { name: Oldest libraries, os: ubuntu-latest, python: "3.11", browser: chromium, resolution: lowest-direct }
    env:
      CORRTEACH_BROWSER: ${{ matrix.browser }}
      UV_RESOLUTION: ${{ matrix.resolution || 'highest' }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install uv
      - run: uv run playwright install --with-deps ${{ matrix.browser }}
      - if: matrix.pyodide
        run: |
          curl --fail --location --silent --show-error \
            https://github.com/pyodide/pyodide/releases/download/0.27.7/pyodide-0.27.7.tar.bz2 | tar -xj -C "$RUNNER_TEMP"
          echo "CORRTEACH_PYODIDE=$RUNNER_TEMP/pyodide" >> "$GITHUB_ENV"
      - run: uv run pytest ${{ matrix.tests }}
