"""Lists the files that the package indexes hold for one package."""

import json
import netrc
import os
import re
import ssl
import urllib.request
from contextlib import suppress
from html.parser import HTMLParser
from http import HTTPStatus
from http.client import HTTPException, InvalidURL
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from ..errors import SetupError
from .indexes import Index, IndexSettings, read_index_settings

MAX_BYTES = 20_000_000

_TIMEOUT_SECONDS = 20

File = tuple[str, bool]  # Its name, and whether it is yanked.


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[File] = []
        self._is_in_link = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            name = unquote(urlsplit(dict(attrs).get("href") or "").path.rpartition("/")[2])
            self.files.append((name, "data-yanked" in dict(attrs)))
            self._is_in_link = True

    def handle_data(self, data: str) -> None:
        # PEP 503 puts the name in the link's text. Plain folder listings cut that short.
        if self._is_in_link and data.strip().endswith((".whl", ".tar.gz", ".zip")):
            self.files[-1] = data.strip(), self.files[-1][1]

    def handle_endtag(self, tag: str) -> None:
        self._is_in_link &= tag != "a"


class _NotThere(SetupError):
    """The index answers, and does not have the package."""


def list_files(package: str) -> list[File]:
    """Ask the places that uv would install from."""
    settings, files = read_index_settings(), []
    missing = None
    for index in settings.indexes:
        try:
            files += _read_page(Index(f"{index.url.rstrip('/')}/{package}/", index.name), settings)
        except _NotThere as error:
            missing = error
        if files and not settings.asks_every_index:
            break
    for place in settings.find_links:
        folder = Path(urllib.request.url2pathname(urlsplit(place).path) if place.startswith("file:") else place)
        if folder.is_dir():
            files += [(path.name, False) for path in folder.iterdir()]
        else:
            files += _read_page(Index(place if "://" in place else folder.as_uri()), settings)
    files = [file for file in files if file[0].lower().startswith(f"{package}-")]
    if missing and not files:
        raise missing
    return files


def _read_page(page: Index, settings: IndexSettings) -> list[File]:
    parts = urlsplit(page.url)
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    try:
        if settings.is_offline and parts.scheme != "file":
            raise ValueError("uv is set to work offline")
        request = urllib.request.Request(url + "index.html" if parts.scheme == "file" and url.endswith("/") else url)
        request.add_header("Accept", "application/vnd.pypi.simple.v1+json, text/html;q=0.1")
        with _opener(page, settings).open(request, timeout=_TIMEOUT_SECONDS) as response:
            data = response.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"its answer is larger than the limit of {MAX_BYTES:,} bytes")
        if data.lstrip().startswith(b"{"):
            return [(str(file["filename"]), bool(file.get("yanked"))) for file in json.loads(data)["files"]]
        links = _Links()
        links.feed(data.decode(errors="replace"))
        return links.files
    except (OSError, HTTPException, ValueError, KeyError, TypeError, RecursionError) as error:
        is_missing = isinstance(error, URLError) and isinstance(error.reason, FileNotFoundError)
        if isinstance(error, HTTPError):
            is_missing = error.code == HTTPStatus.NOT_FOUND
            error.close()
        kind = _NotThere if is_missing else SetupError
        cause = "its URL is not valid" if isinstance(error, InvalidURL) else error  # That may quote half a password.
        raise kind(f"cannot read the package index at {url}: {cause}") from error


def _opener(page: Index, settings: IndexSettings) -> urllib.request.OpenerDirector:
    parts, variables = urlsplit(page.url), {**os.environ, **settings.variables}
    if parts.scheme == "file":
        return urllib.request.build_opener()
    host = parts.netloc.rpartition("@")[2]
    logins = urllib.request.HTTPPasswordMgrWithPriorAuth()
    if login := _login(page):  # For the whole host, so that it follows a redirect there and nowhere else.
        logins.add_password(None, f"{parts.scheme}://{host}/", *login, is_authenticated=True)
    context = ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE") or None)
    if variables.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(variables["SSL_CLIENT_CERT"])
    if {host, parts.hostname} & set(variables.get("UV_INSECURE_HOST", "").split()):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    from_pip = {name: settings.variables.get(f"{name.upper()}_PROXY") for name in ("http", "https")}
    proxies = {**urllib.request.getproxies(), **{name: proxy for name, proxy in from_pip.items() if proxy}}
    return urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies),
        urllib.request.HTTPSHandler(context=context),
        urllib.request.HTTPBasicAuthHandler(logins),
    )


def _login(page: Index) -> tuple[str, str] | None:
    parts = urlsplit(page.url)
    if parts.username:
        return unquote(parts.username), unquote(parts.password or "")
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', page.name.upper())}"
    if page.name and os.environ.keys() & {f"{prefix}_USERNAME", f"{prefix}_PASSWORD"}:
        return os.environ.get(f"{prefix}_USERNAME", ""), os.environ.get(f"{prefix}_PASSWORD", "")
    with suppress(OSError, netrc.NetrcParseError):
        if found := netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").authenticators(parts.hostname or ""):
            return found[0], found[2] or ""
    return None
