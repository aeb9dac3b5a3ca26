- id: kvcompat-scan
  name: kvcompat scan
  description: List the lines that a release of transformers breaks.
  entry: kvcompat scan
  language: python
  types_or: [python, jupyter]
  require_serial: true # One file's meaning may depend on another.
