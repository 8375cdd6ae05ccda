"""From a URL to a store and a path in it, with the credentials kept apart."""

import os
import posixpath
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from streamscale.core.errors import UsageError

GCS_SCHEMES = ("gs", "gcs")
BUCKET_SCHEMES = ("s3", "s3a", *GCS_SCHEMES)
AZURE_SCHEMES = ("abfs", "abfss", "wasb", "wasbs", "az")
_PYARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss")
_GCS_RETRY_SECONDS = 60  # the default is a quarter of an hour
_PASSWORD = re.compile(r"[^/?@:\[]*:[^@]*(@[^/?@]*)*(?=@)")
_PORT = re.compile(r"[^/?@:]*:\d+[/?]")


@dataclass(frozen=True)
class Store:
    """An object store. The login and query may hold credentials, so nothing prints them."""

    scheme: str
    host: str
    login: str = field(repr=False, compare=False)
    query: str = field(repr=False)
    # What lies between a password and a later @ may be the rest of that password.
    doubtful: str = field(default="", repr=False, compare=False)

    @property
    def is_native(self) -> bool:
        """Whether pyarrow reaches it without fsspec."""
        return self.scheme in _PYARROW_SCHEMES

    def url(self, path: str) -> str:
        """The address without credentials."""
        place = self.host + path
        if self.doubtful:
            place = "***" + "".join(place.rpartition("@")[1:]) * ("@" in place)
        return f"{self.scheme}://{place}"

    def scrub(self, text: str) -> str:
        values = [value for _, value in parse_qsl(self.query) if len(value) > 11]
        secrets = {self.query, *self.login.split(":", 1), *self.doubtful.split("/"), *values}
        spellings = {s for x in secrets for s in (x, quote(unquote(x), safe=""), unquote(x)) if s}
        for spelling in sorted(spellings, key=len, reverse=True):
            text = text.replace(spelling, "***")
        # A library may spell the URL in yet another way.
        return re.sub(r"(?<=://)[^/\s]*@|(?<=\?)\S+=\S+", "***", text)


def split_url(url: str) -> tuple[Store, str]:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    # Passwords are pasted unescaped, and one AWS secret in two holds a slash.
    if (typed := _PASSWORD.match(rest)) and (scheme in BUCKET_SCHEMES or not _PORT.match(rest)):
        rest = quote(typed[0], safe=":%") + rest[typed.end() :]
    try:
        parts = urlsplit(f"//{rest}", allow_fragments=False)
    except ValueError:
        parts = None  # the error quotes the URL, so it must not become the context of ours
    if parts is None:
        raise UsageError(f"The {scheme}:// URL is malformed. Percent-encode its credentials.")
    login, _, host = parts.netloc.rpartition("@")
    if scheme in AZURE_SCHEMES and parts.password is None:  # container@account
        login, host = "", parts.netloc
    path, query = parts.path, parts.query
    if not scheme.startswith("http") and not re.match(r"[\w.-]+=", query):  # a glob's ?
        path, mark, query = rest[len(parts.netloc) :].rpartition("?")
        if re.match(r"[\w.-]+=", query) is None:
            path, query = path + mark + query, ""
    doubtful = (host + path).rpartition("@")[0] if parts.password else ""
    if scheme in ("s3", "s3a"):
        scheme, query = "s3", _s3_query(query)
    return Store(scheme, host, login, query, doubtful), posixpath.normpath(path or "/")


def _s3_query(query: str) -> str:
    """Carry the caller's region and endpoint in the address, so that workers use them too."""
    setting = os.environ.get
    settings = {"default_region": setting("AWS_REGION") or setting("AWS_DEFAULT_REGION")}
    if endpoint := setting("AWS_ENDPOINT_URL_S3") or setting("AWS_ENDPOINT_URL"):
        scheme, _, host = endpoint.rpartition("://")
        settings |= {"endpoint_override": host.rstrip("/"), "scheme": scheme}
    given = dict(parse_qsl(query))
    return urlencode({name: value for name, value in (settings | given).items() if value})


@lru_cache(maxsize=32)
def connect(store: Store, login: str) -> tuple[Any, str]:
    """A store's file system, and the prefix of its paths."""
    import pyarrow.fs as pafs

    if store.scheme == "s3":
        from streamscale.storage import s3

        return s3.filesystem(store.host, login, store.query), store.host
    root = f"{store.scheme}://{quote(login, safe=':%')}{'@' if login else ''}{store.host}"
    if store.is_native:
        query = store.query
        if store.scheme in GCS_SCHEMES and "retry_limit_seconds=" not in query:
            query = f"{query}&retry_limit_seconds={_GCS_RETRY_SECONDS}".lstrip("&")
        filesystem, prefix = pafs.FileSystem.from_uri(f"{root}/?{query}".rstrip("?"))
    else:
        import fsspec

        handler, prefix = fsspec.core.url_to_fs(root)
        filesystem = pafs.PyFileSystem(pafs.FSSpecHandler(handler))
    return filesystem, prefix.rstrip("/")
