"""What is recorded: matrix.toml, models.json, results and pins."""
