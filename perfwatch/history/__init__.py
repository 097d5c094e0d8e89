"""The DuckDB history, git ancestry and remotes."""
