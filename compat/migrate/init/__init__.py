"""The choices that `kvcompat init` makes for a project."""
