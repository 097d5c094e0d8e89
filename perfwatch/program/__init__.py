"""What runs inside a user's program. It needs the standard library alone, so any environment can load it."""
