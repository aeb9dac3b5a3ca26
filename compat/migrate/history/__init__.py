"""The API history: which names each release has. It is extracted from source, never written by hand."""
