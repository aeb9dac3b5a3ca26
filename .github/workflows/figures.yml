name: Documented figures

on:
  schedule:
    - cron: "23 3 * * 5"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}

jobs:
  figure:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        session:
          - accuracy
          - downstream
          - emulated-cuda
          - every-press
          - flash-wrapper
          - model-files
          - real-weights
          - scan-accuracy
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-name: ${{ matrix.session }}
      - run: nox --sessions "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
