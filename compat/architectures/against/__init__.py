"""`kvcompat models --against`: a model on each release, beside itself on the release that it was written for."""
