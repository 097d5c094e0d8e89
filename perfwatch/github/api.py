"""The little of GitHub's REST API that the action needs."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from email.message import Message
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from perfwatch import __version__
from perfwatch.errors import UnavailableError
from perfwatch.github.inputs import read_token

T = TypeVar("T")

_TIMEOUT_S = 30
_TRIES = 3
_LONGEST_WAIT_S = 90  # a GPU runner should not idle for the sake of a comment
_UNSTATED_WAIT_S = 60
_NEXT_PAGE = re.compile(r'<([^>]+)>;\s*rel="next"')


class ApiError(UnavailableError):
    """`status` is None where no answer came. `wait_s` is None where trying again is of no use."""

    def __init__(self, message: str, status: int | None = None, wait_s: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.wait_s = wait_s


class Api:
    def __init__(self, url: str, token: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self._url = url.rstrip("/")
        self._token = token
        self._sleep = sleep

    @classmethod
    def of_job(cls) -> "Api":
        return cls(os.environ["GITHUB_API_URL"], read_token())

    def persistently(self, attempt: Callable[[], T]) -> T:
        """Repeat all of `attempt`, since a request that got no answer may have been carried out."""
        for _ in range(_TRIES - 1):
            try:
                return attempt()
            except ApiError as error:
                if error.wait_s is None or error.wait_s > _LONGEST_WAIT_S:
                    raise
                self._sleep(error.wait_s)
        return attempt()

    def send(self, method: str, path: str, body: object = None) -> Any:
        return self._request(method, self._url + path, body)[0]

    def listing(self, path: str) -> Iterator[Any]:
        url: str | None = f"{self._url}{path}?per_page=100"
        while url:
            if not url.startswith(self._url + "/"):
                raise ApiError("the next page lies outside GITHUB_API_URL, where the token must not go")
            page, headers = self._request("GET", url)
            if not isinstance(page, list):
                raise ApiError("the answer is not a list")
            yield from page
            following = _NEXT_PAGE.search(headers.get("Link", ""))
            url = following[1] if following else None

    def _request(self, method: str, url: str, body: object = None) -> tuple[Any, Message]:
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": f"perfwatch/{__version__}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        request = Request(url, None if body is None else json.dumps(body).encode(), headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                return json.load(response), response.headers
        except HTTPError as error:
            with error:
                raise _refusal(error) from error
        except (OSError, HTTPException, ValueError) as error:
            raise ApiError(f"no answer came: {error}", wait_s=2) from error


def _refusal(error: HTTPError) -> ApiError:
    try:
        answer = json.load(error)
        details = (detail.get("message") for detail in answer.get("errors", ()) if isinstance(detail, dict))
        said = ": ".join(filter(None, (answer["message"], *details)))
    except (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError):
        said = str(error.reason)
    return ApiError(f"{error.code} {said}", error.code, _wait_s(error.code, error.headers, said))


def _wait_s(status: int, headers: Message, said: str) -> float | None:
    if status >= 500:
        return 2
    if status not in (403, 429):
        return None
    after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if after.isdigit():
        return int(after)
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        return max(int(reset) - time.time(), 0) + 1
    return _UNSTATED_WAIT_S if status == 429 or "rate limit" in said.lower() else None
