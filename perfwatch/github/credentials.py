"""Hand git the token through the environment, and keep it out of all that is written."""

import os
from base64 import b64encode
from urllib.parse import urlsplit

from perfwatch.github.inputs import read_token


def git_variables() -> dict[str, str]:
    """What lets git sign in to GitHub's server, and to no other. Earlier such variables stay in force."""
    if not (token := read_token()):
        return {}
    server = urlsplit(os.environ["GITHUB_SERVER_URL"])
    index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": f"http.{server.scheme}://{server.netloc}/.extraheader",
        f"GIT_CONFIG_VALUE_{index}": f"AUTHORIZATION: basic {_basic(token)}",
    }


def redacted(text: str) -> str:
    """The runner masks secrets in its log, but not in a comment or an artifact."""
    token = read_token()
    return text.replace(_basic(token), "***").replace(token, "***") if token else text


def _basic(token: str) -> str:
    return b64encode(f"x-access-token:{token}".encode()).decode()
