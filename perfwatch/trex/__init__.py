"""TREx's notebook API."""
