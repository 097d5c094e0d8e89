"""GitHub's events, comments, summaries and workflow commands."""
