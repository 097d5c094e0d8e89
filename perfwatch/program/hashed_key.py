"""The name under which a key that may be private is stored."""

import hashlib
import re

HASHED_KEY = re.compile("key-[0-9a-f]{8}")


def hash_key(key: str) -> str:
    return f"key-{hashlib.sha256(ascii(key).encode()).hexdigest()[:8]}"
