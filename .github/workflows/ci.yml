name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-name: check
      - run: |
          GOBIN="$RUNNER_TEMP/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      - run: bash .ci/run --sessions lint types pins tests migration legacy-suite browser

  slow:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-name: slow
      - run: bash .ci/run --sessions slow-tests
      - run: bash .ci/run --sessions legacy-suite -- 4.54

  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      boundary: ${{ steps.jobs.outputs.boundary }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: jobs
        run: python3 .github/jobs.py >> "$GITHUB_OUTPUT"

  boundary:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        release: ${{ fromJSON(needs.plan.outputs.boundary) }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-name: ${{ matrix.release }}
      - run: kvcompat run "$RELEASE" --out kvcompat-results
        env:
          RELEASE: ${{ matrix.release }}
      - if: ${{ !cancelled() }}
        run: cat kvcompat-results/summary-*.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: boundary-${{ strategy.job-index }}
          path: kvcompat-results
