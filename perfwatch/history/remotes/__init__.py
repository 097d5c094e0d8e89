"""Places that hold records: a folder, a git branch, or S3."""
