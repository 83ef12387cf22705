"""Finds the server and the key."""

import json
import os
import re
import sys
from pathlib import Path

from .errors import AmberboxError

DEFAULT_URL = "http://127.0.0.1:7340"


def resolve(url: str | None, key: str | None) -> tuple[str, str]:
    """Fills in what is left out from the environment, and then from the CLI's config file."""
    url = (os.environ.get("AMBERBOX_URL", "") if url is None else url).strip()
    key = (os.environ.get("AMBERBOX_API_KEY", "") if key is None else key).strip()
    saved_url, saved_key = ("", "") if url and key else _read_saved()
    url = _normalize(url or saved_url)
    # The saved key goes only to the server that it was saved for.
    if not key and _normalize(saved_url) == url:
        key = saved_key
    if not re.fullmatch(r"[!-~]*", key):
        raise AmberboxError("the API key has a space or another character that no key has")
    return url, key


def _normalize(url: str) -> str:
    parts = re.fullmatch(r"(https?://[^/@?#\s]+)(/[^?#\s]*)?", url or DEFAULT_URL, re.IGNORECASE)
    if not parts:
        raise AmberboxError(f"the server's URL must look like https://sandboxes.example.com or {DEFAULT_URL}")
    return parts[1].lower() + (parts[2] or "").rstrip("/").removesuffix("/v1")


def _config_folder() -> str:
    if sys.platform == "win32":
        return os.environ.get("APPDATA", "~")
    if sys.platform == "darwin":
        return "~/Library/Application Support"
    return os.environ.get("XDG_CONFIG_HOME") or "~/.config"


def _read_saved() -> tuple[str, str]:
    file = Path(os.path.expanduser(_config_folder()), "amberbox", "config.json")
    try:
        saved = json.loads(file.read_bytes())
        return saved.get("url", "").strip(), saved.get("api_key", "").strip()
    except FileNotFoundError:
        return "", ""
    except (ValueError, AttributeError):
        # The parser's error is left out because it may quote the key.
        problem = f'{file} must be a JSON object with "url" and "api_key"; amberbox login --url URL writes it anew'
        raise AmberboxError(problem) from None
