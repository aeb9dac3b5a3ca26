name: Every release

on:
  schedule:
    - cron: "23 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    outputs:
      shards: ${{ steps.jobs.outputs.shards }}
      everything: ${{ steps.jobs.outputs.everything }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-name: plan
      # The history writes a file of the shims, so the shards must run after it, or their results would be stale.
      - run: |
          kvcompat releases --write >> "$GITHUB_STEP_SUMMARY"
          git diff --quiet matrix.toml || nox --sessions history
          git diff --binary > "$RUNNER_TEMP/plan.patch"
      - id: jobs
        run: python .github/jobs.py >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v7
        with:
          name: plan
          path: ${{ runner.temp }}/plan.patch

  shard:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-name: shard-${{ strategy.job-index }}
      - uses: actions/download-artifact@v8
        with:
          name: plan
          path: ${{ runner.temp }}
      - run: git apply --allow-empty "$RUNNER_TEMP/plan.patch"
      - id: run
        run: kvcompat run "$EVERYTHING" --all-patches --shard "$SHARD"
        env:
          EVERYTHING: ${{ needs.plan.outputs.everything }}
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() }}
        run: kvcompat models "$EVERYTHING" --all-patches --shard "$SHARD"
        env:
          EVERYTHING: ${{ needs.plan.outputs.everything }}
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() }}
        run: cat kvcompat-results/summary-*.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ strategy.job-index }}
          path: kvcompat-results

  merge:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60  # It compares the releases whose logits differ.
    outputs:
      proposal: ${{ steps.proposal.outcome }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-name: merge
      - uses: actions/download-artifact@v8
        with:
          name: plan
          path: ${{ runner.temp }}
      - run: git apply --allow-empty "$RUNNER_TEMP/plan.patch"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: kvcompat-results
      - id: merge
        run: kvcompat merge kvcompat-results --markdown --scripts scripts > changes.md
      - if: ${{ !cancelled() }}
        run: cat changes.md >> "$GITHUB_STEP_SUMMARY"
      # A new failure still gets its pull request. A missing shard prints no changes, and gets none. Nor do stale results.
      - id: pin
        if: ${{ !cancelled() }}
        run: test -s changes.md && kvcompat pin --write && kvcompat pin --check
      - if: ${{ !cancelled() && steps.pin.outcome == 'success' }}
        run: |
          nox --sessions readme
          kvcompat report --format html > report.html
          git diff --binary > proposal.patch
      - id: proposal
        if: ${{ !cancelled() && hashFiles('proposal.patch') != '' }}
        uses: actions/upload-artifact@v7
        with:
          name: proposal
          path: |
            changes.md
            proposal.patch
            report.html
            scripts

  # The only job that can write. It installs and runs nothing from the index.
  pull-request:
    needs: merge
    if: ${{ !cancelled() && needs.merge.outputs.proposal == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: proposal
          path: ${{ runner.temp }}
      - env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: support-matrix
          TITLE: Update the support matrix and the pins
        run: |
          test -s "$RUNNER_TEMP/proposal.patch" || exit 0
          files=(
            matrix.toml models.json compat/supported.json pyproject.toml README.md docs/migration.md docs/upstream.md
            compat/migrate/history/history.json compat/migrate/history/history.zip compat/migrate/explain/covered.json
            compat/matrix/record/fingerprints.json compat/shims/legacy/_imports/lost_members.py
            compat/matrix/record/code_hashes.json
          )
          git apply "${files[@]/#/--include=}" "$RUNNER_TEMP/proposal.patch"
          # This fails if the patch has any other file, since a part of the patch would not pass the checks.
          git apply --reverse --check "$RUNNER_TEMP/proposal.patch"
          git -c user.name="github-actions[bot]" -c user.email="github-actions[bot]@users.noreply.github.com" \
            commit --message "$TITLE" -- "${files[@]}"
          git push --force origin "HEAD:refs/heads/$BRANCH"
          head -c 60000 "$RUNNER_TEMP/changes.md" > "$RUNNER_TEMP/body.md"
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr edit "$BRANCH" --body-file "$RUNNER_TEMP/body.md"
          else
            gh pr create --head "$BRANCH" --title "$TITLE" --body-file "$RUNNER_TEMP/body.md"
          fi
