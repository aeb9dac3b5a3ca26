"""What `kvcompat models` runs inside a release: it shrinks each architecture, and checks its cache."""
