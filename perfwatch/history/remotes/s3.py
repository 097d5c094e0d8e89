"""An S3 bucket as a remote. The endpoint and the keys come from the usual AWS variables and files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from perfwatch.errors import InputError, UnavailableError
from perfwatch.history.remotes.advice import space_advice

_UPLOAD_BATCH = 64


class S3Remote:
    def __init__(self, address: str) -> None:
        self._root = address.removeprefix("s3://").strip("/")
        bucket = self._root.partition("/")[0]
        if not bucket or "@" in bucket or any(sign in self._root for sign in "*?["):
            raise InputError("An S3 remote is written s3://BUCKET/PREFIX, without keys or wildcards.")
        try:
            from s3fs import S3FileSystem
        except ImportError as error:
            raise UnavailableError(
                f'{address} needs the `s3` extra. In a clone of perfwatch, run: pip install ".[s3]"'
            ) from error
        self._store = S3FileSystem(
            use_listings_cache=False,
            skip_instance_cache=True,
            config_kwargs={"connect_timeout": 10, "retries": {"max_attempts": 2}},
        )
        self._store.retries = 2
        with self._reaching():
            # s3fs reports a missing bucket just as it does an empty prefix.
            prefix = self._root.partition("/")[2]
            self._store.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix and f"{prefix}/", MaxKeys=1)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (OSError, BotoCoreError, ClientError) as error:
            advice = space_advice(str(error), "there") or "Check the bucket, the keys and AWS_ENDPOINT_URL."
            raise UnavailableError(
                f"The remote s3://{self._root} cannot be used. {advice}", str(error)
            ) from error

    def _names(self, folder: str) -> list[str]:
        with self._reaching():
            try:
                return [path.rstrip("/").rpartition("/")[2] for path in self._store.ls(folder)]
            except FileNotFoundError:
                return []

    def folders(self) -> list[str]:
        return self._names(self._root)

    def files(self, folders: Sequence[str]) -> list[str]:
        return [f"{folder}/{name}" for folder in folders for name in self._names(f"{self._root}/{folder}")]

    def read(self, paths: Sequence[str]) -> list[bytes]:
        keys = [f"{self._root}/{path}" for path in paths]
        with self._reaching():
            found = self._store.cat(keys)
        return [found[key] for key in keys]

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        remaining = iter(files)
        while batch := {
            f"{self._root}/{path}": content for path, content in islice(remaining, _UPLOAD_BATCH)
        }:
            with self._reaching():
                self._store.pipe(batch)
