"""Makes history.json from the source of the installed releases."""
