"""Programs that run inside a release's environment, with the standard library alone."""
