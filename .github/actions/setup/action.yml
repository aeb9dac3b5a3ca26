name: Set up kvcompat
description: Install Python, nox, torch and this checkout, with uv's downloads cached.
inputs:
  cache-name:
    description: Tells this job's downloads from the others'.
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        cache: pip
    - uses: actions/cache@v6
      with:
        path: ~/.cache/uv
        key: uv-${{ runner.os }}-${{ inputs.cache-name }}-${{ hashFiles('pyproject.toml', 'matrix.toml') }}
        restore-keys: uv-${{ runner.os }}-${{ inputs.cache-name }}-
    - run: pip install nox --editable .
      shell: bash
    # The torch of the largest measured block, so that a new torch does not start another block.
    - run: |
        version=$(kvcompat report --json | jq --raw-output '.measured | max_by(.releases | length) | .base.torch')
        uv pip install --system --torch-backend=cpu "torch==$version"
      shell: bash
