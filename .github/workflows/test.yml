name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test ARGS=--require-aerospike
      - run: make test-long ARGS=--require-aerospike
      - run: make lint
      - name: Run the demo on the compose server
        run: |
          docker compose up -d --wait
          make demo ARGS="--url aerospike://127.0.0.1:3000/test"

  older-langgraph:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        langgraph: ["1.0.10", "1.1.10", "1.2.25"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-oldest LANGGRAPH=${{ matrix.langgraph }}

  agent-server:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: make test-agent-server
