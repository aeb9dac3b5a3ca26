name: GPU

# No pull request starts this, since its code would run on the runner. docs/environments.md has the set-up.
on:
  schedule:
    - cron: "23 3 * * 3"
  workflow_dispatch:
    inputs:
      versions:
        description: Releases, such as 4.54 or 5.20..; every minor if empty
        default: ""

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}

jobs:
  cuda:
    if: ${{ vars.GPU_RUNNER != '' }}
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 720
    env:
      KVCOMPAT_DEVICE: cuda
      KVCOMPAT_REQUIRE_FLASH_ATTN: "1"
      KVCOMPAT_TORCH_FROM: ${{ vars.GPU_PYTHON }}
      KVCOMPAT_JOBS: ${{ vars.GPU_JOBS || 4 }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: |
          "$KVCOMPAT_TORCH_FROM" -m venv "$RUNNER_TEMP/tool"
          "$RUNNER_TEMP/tool/bin/pip" install --editable .
          echo "$RUNNER_TEMP/tool/bin" >> "$GITHUB_PATH"
      - env:
          VERSIONS: ${{ inputs.versions }}
        run: |
          read -ra versions <<< "$VERSIONS"
          kvcompat run "${versions[@]}" --fresh --out kvcompat-results
      - if: ${{ !cancelled() }}
        run: cat kvcompat-results/summary-*.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: gpu
          path: kvcompat-results
