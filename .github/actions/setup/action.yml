name: Set up kvcompat
description: Install Python, nox and this checkout, with uv's downloads cached.
inputs:
  cache-name:
    description: Tells this job's downloads from the others'.
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        cache: pip
    - uses: actions/cache@v4
      with:
        path: ~/.cache/uv
        key: uv-${{ runner.os }}-${{ inputs.cache-name }}-${{ hashFiles('pyproject.toml', 'matrix.toml') }}
        restore-keys: uv-${{ runner.os }}-${{ inputs.cache-name }}-
    - run: pip install nox --editable .
      shell: bash
