"""The `command` backend, which times a user's own program."""
