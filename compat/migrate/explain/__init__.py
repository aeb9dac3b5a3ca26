"""Names the change of transformers behind an error."""
