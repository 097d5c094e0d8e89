"""`perfwatch.toml`: its types, and reading it."""
