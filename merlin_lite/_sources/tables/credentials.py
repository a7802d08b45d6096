"""A table's library reads its log and fsspec its files, and each has its own names for options."""

import re
from collections.abc import Mapping
from typing import Any

import fsspec.config

from merlin_lite._storage.drivers import driver_options, find_driver
from merlin_lite._urls import Url

_S3 = "s3", "s3a", "s3n"
# From s3fs's names to those of the libraries, which may put a prefix before them.
_S3_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "profile": "profile",
    "anon": "skip_signature",
}
_OTHER_NAMES = {"username": "key", "password": "secret", "anonymous": "anon"}
_OTHER_NAMES |= {"profile_name": "profile"} | {own: name for name, own in _S3_NAMES.items()}


def for_deltalake(location: str, given: Mapping[str, Any] | None) -> dict[str, str] | None:
    if not (url := Url.parse(location)):
        return None
    driver = find_driver(url)
    options = fsspec.config.apply_config(driver, driver_options(url, driver, given))
    if url.protocol not in _S3:
        return {name: str(value) for name, value in options.items()}
    own = _s3_options({**(options.get("client_kwargs") or {}), **options})
    translated = {f"aws_{_S3_NAMES[name]}": str(value) for name, value in own.items()}
    if str(own.get("endpoint_url")).startswith("http://"):
        translated["aws_allow_http"] = "true"
    return translated


def for_fsspec(location: str, theirs: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Other stores than S3 need `storage_options`, or find their credentials themselves."""
    if not (url := Url.parse(location)) or url.protocol not in _S3:
        return None
    options = _s3_options(theirs or {})
    if "anon" in options:
        options["anon"] = str(options["anon"]).lower() == "true"
    if "region_name" in options:
        options["client_kwargs"] = {"region_name": options.pop("region_name")}
    return options


def _s3_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """By s3fs's names."""
    found = {}
    for name in sorted(given):  # in pyiceberg, "s3." overrules "client."
        bare = re.sub(r"^(aws_|s3\.|client\.)", "", name.lower()).replace("-", "_")
        own = _OTHER_NAMES.get(bare, bare)
        if own in _S3_NAMES and given[name] is not None:
            found[own] = given[name]
    return found
