"""The jobs that join the other packages: record, compare, share, report."""
