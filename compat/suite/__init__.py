"""The KV-cache integration tests that every release runs."""
