# Generated from the OpenAPI document by `make sdk-generate`. Do not edit.
"""The JSON of the API. Requests and policies are dicts, and replies are dataclasses."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Required, TypedDict


@dataclass(frozen=True, kw_only=True)
class Account:
    balance_micros: int
    """Millionths of a unit of credit."""
    created_at: datetime
    default_group_id: str
    id: str
    limits: Plan
    name: str
    object: Literal["account"]
    plan: str


class AddCredit(TypedDict, total=False):
    amount_micros: Required[int]


@dataclass(frozen=True, kw_only=True)
class Change:
    change: Literal["added", "changed", "removed", "skipped"]
    """skipped: it is too deep or too large to compare, and so is all below it."""
    path: str
    path_base64: str | None = None
    """The exact path, if it is not UTF-8."""
    size_bytes: int
    """Of a file."""
    type: Literal["file", "directory", "symlink", "other"]
    """What it is now, or was before it was removed."""


@dataclass(frozen=True, kw_only=True)
class Control:
    cols: int | None = None
    """Default 80."""
    error: Error | None = None
    execution: Execution | None = None
    offset: int | None = None
    rows: int | None = None
    """Default 24."""
    type: str


class Copy(TypedDict, total=False):
    env: dict[str, str]
    metadata: dict[str, str]
    name: str


class CreateAccount(TypedDict, total=False):
    name: Required[str]
    plan: str
    """Default standard."""


class CreateKey(TypedDict, total=False):
    group_id: str
    name: str
    read_only: bool


class CreateSandbox(TypedDict, total=False):
    auto_resume: bool | None
    """Whether activity resumes it. Default true."""
    defaults: Defaults
    """Replaces the inherited defaults."""
    env: dict[str, str]
    """Write-only. Given to every new command."""
    group_id: str
    idle_timeout_seconds: int | None
    """Suspends after this long without activity; 0 disables. Default 900."""
    image: str
    """A stored image, or a registry reference to pull. Default base."""
    inherit_env: bool | None
    """Adds the source's env. Default false for a restore, true for a fork."""
    metadata: dict[str, str]
    name: str
    network_policy: NetworkPolicy
    on_timeout: Literal["terminate", "suspend", "shutdown"] | None
    processes: bool | None
    """False takes only the source's disk."""
    retention_seconds: int | None
    """How long it can be resumed after a suspension; 0 for ever. Default 30 days."""
    secrets: list[str]
    """Names of group secrets that the gateway may add to requests."""
    size: str
    """small (the default), medium, large, or one that the operator defined."""
    snapshot_id: str
    """An id, or a name within the group."""
    start_command: str | None
    """Run in the background at each boot from disk."""
    timeout_minutes: int | None
    """timeout_seconds in minutes."""
    timeout_seconds: int | None
    """Continuous runtime; 0 disables. Default 86400."""


class CreateSnapshot(TypedDict, total=False):
    expires_at: datetime | None
    """Null for never. The plan gives the default."""
    kind: Literal["filesystem", "runtime"]
    """filesystem (the default) holds the disk; runtime adds memory and processes."""
    name: str


class Defaults(TypedDict, total=False):
    cwd: str
    """An absolute path."""
    env: dict[str, str]
    """Shown in replies and kept by snapshots, so not for credentials."""
    user: str
    """name, uid, name:group or uid:gid."""


@dataclass(frozen=True, kw_only=True)
class Deleted:
    deleted: bool
    id: str
    object: str


@dataclass(frozen=True, kw_only=True)
class Egress:
    address: str | None = None
    allowed: bool
    host: str | None = None
    port: int | None = None
    protocol: Literal["dns", "https", "http", "tcp", "udp"]
    reason: str | None = None
    """Why it was refused."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    mode: str
    """Octal permissions."""
    modified_at: datetime
    name: str
    """In a listing, the path from the listed folder."""
    size_bytes: int
    target: str | None = None
    """Of a symlink."""
    type: Literal["file", "directory", "symlink", "other"]


@dataclass(frozen=True, kw_only=True)
class Error:
    message: str
    """The cause and the way out."""
    type: str
    """A stable name for the kind of failure."""


@dataclass(frozen=True, kw_only=True)
class ErrorBody:
    error: Error


@dataclass(frozen=True, kw_only=True)
class Event:
    count: int
    """Equal egress verdicts share one event."""
    created_at: datetime
    egress: Egress | None = None
    id: str
    last_at: datetime
    message: str
    object: Literal["event"]
    sandbox_id: str
    type: str


class Exec(TypedDict, total=False):
    argv: list[str]
    """Run without a shell."""
    background: bool
    """Returns as soon as the command has started."""
    command: str
    """Run by bash -c, or by sh -c where there is no bash."""
    cwd: str
    encoding: Literal["utf8", "base64"]
    """Of stdin and the output. Default utf8."""
    env: dict[str, str]
    open_stdin: bool
    """Keeps stdin open for later writes."""
    stdin: str
    terminal: TerminalSize
    """Runs it on a terminal, whose output is all stdout. With neither command nor argv, runs the user's login shell."""
    timeout_ms: int | None
    """Running time; 0 for none. Default 600000, or none in the background."""
    user: str
    """name, uid, name:group or uid:gid. Default: the image's user."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    command: str
    """The start of the command line."""
    created_at: datetime
    duration_ms: int
    encoding: Literal["utf8", "base64"]
    exit_code: int | None
    """124 on timeout, 128 plus the signal if killed, null while running or if lost."""
    id: str
    object: Literal["execution"]
    pid: int
    sandbox_id: str
    status: Literal["running", "completed", "timeout", "killed", "lost"]
    stderr: str
    stdout: str
    terminal: bool | None = None
    """It runs on a terminal."""
    truncated: bool
    """The middle of the output was cut; its start and end are kept."""


class ExposePort(TypedDict, total=False):
    port: Required[int]


class ExtendSandbox(TypedDict, total=False):
    additional_minutes: int
    additional_seconds: int


@dataclass(frozen=True, kw_only=True)
class File:
    content: str | None = None
    encoding: Literal["utf8", "base64"] | None = None
    entries: list[Entry] | None = None
    id: str
    """The absolute path."""
    mode: str
    """Octal permissions."""
    modified_at: datetime
    name: str
    """In a listing, the path from the listed folder."""
    object: Literal["file"]
    path: str
    size_bytes: int
    target: str | None = None
    """Of a symlink."""
    type: Literal["file", "directory", "symlink", "other"]


@dataclass(frozen=True, kw_only=True)
class FileEvent:
    directory: bool
    path: str
    """Absolute. For ready and overflow, the watched path."""
    type: Literal["ready", "create", "write", "remove", "rename", "chmod", "overflow"]


class Fork(TypedDict, total=False):
    auto_resume: bool | None
    """Whether activity resumes it. Default true."""
    count: int
    """Default 1."""
    defaults: Defaults
    """Replaces the inherited defaults."""
    each: list[Copy]
    """One entry for each copy."""
    env: dict[str, str]
    """Write-only. Given to every new command."""
    idle_timeout_seconds: int | None
    """Suspends after this long without activity; 0 disables. Default 900."""
    inherit_env: bool | None
    """Adds the source's env. Default false for a restore, true for a fork."""
    metadata: dict[str, str]
    name: str
    network_policy: NetworkPolicy
    on_timeout: Literal["terminate", "suspend", "shutdown"] | None
    processes: bool | None
    """False takes only the source's disk."""
    retention_seconds: int | None
    """How long it can be resumed after a suspension; 0 for ever. Default 30 days."""
    secrets: list[str]
    """Names of group secrets that the gateway may add to requests."""
    start_command: str | None
    """Run in the background at each boot from disk."""
    timeout_minutes: int | None
    """timeout_seconds in minutes."""
    timeout_seconds: int | None
    """Continuous runtime; 0 disables. Default 86400."""


@dataclass(frozen=True, kw_only=True)
class Group:
    concurrency_limit: int
    """0 if only the plan limits it."""
    created_at: datetime
    default: bool
    default_network_policy: NetworkPolicy | None
    id: str
    name: str
    network_ceiling: NetworkPolicy | None
    object: Literal["group"]
    open_cidrs: list[str]


class GroupFields(TypedDict, total=False):
    concurrency_limit: int | None
    default_network_policy: NetworkPolicy | None
    """Replaces allow_all as the default. Null removes it."""
    name: str | None
    network_ceiling: NetworkPolicy | None
    """Traffic must pass both this and the sandbox's policy. Null removes it."""
    open_cidrs: list[str]
    """Admin only: special ranges that its sandboxes may reach where their policy allows."""


@dataclass(frozen=True, kw_only=True)
class Image:
    created_at: datetime
    defaults: Defaults | None = None
    """Its user, folder and env. Given when one image is read."""
    digest: str
    """Of the image's OCI config."""
    id: str
    name: str
    object: Literal["image"]
    size_bytes: int


@dataclass(frozen=True, kw_only=True)
class Key:
    account_id: str
    admin: bool
    created_at: datetime
    group_id: str | None
    """The one group that it may use."""
    hint: str
    """Its last four characters."""
    id: str
    key: str | None = field(default=None, repr=False)
    """Shown once, on creation."""
    name: str | None
    object: Literal["key"]
    read_only: bool


@dataclass(frozen=True, kw_only=True)
class Metrics:
    at: datetime
    cpu_limit: int
    cpu_seconds: float
    """Used since the present run began."""
    disk_bytes: int
    disk_limit_bytes: int
    id: str
    """The sandbox's id."""
    memory_bytes: int
    memory_limit_bytes: int
    object: Literal["metrics"]


class NetworkPolicy(TypedDict, total=False):
    deny_cidrs: list[str]
    """With allow_all: ranges that stay shut."""
    rules: list[str | Rule]
    """With allow_list: what is allowed."""
    type: Required[Literal["allow_all", "deny_all", "allow_list"]]


@dataclass(frozen=True, kw_only=True)
class Node:
    address: str
    created_at: datetime
    free_disk_bytes: int
    free_memory_bytes: int
    id: str
    name: str
    object: Literal["node"]
    open: bool
    """Whether it takes new sandboxes. It does not while it starts, drains, or is short of memory or disk."""
    running: int
    """Sandboxes, as of seen_at."""
    seen_at: datetime
    """When it last renewed its lease."""
    status: Literal["ready", "draining", "lost"]


@dataclass(frozen=True, kw_only=True)
class Output:
    data: str
    next_offset: int
    """Reattach from here to go on after it."""
    offset: int
    """Of its first byte within the stream."""
    stream: Literal["stdout", "stderr"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    account_sandboxes: int
    captures_in_flight: int
    group_sandboxes: int
    """Concurrent sandboxes in a group."""
    max_snapshot_expiry_seconds: int
    max_timeout_seconds: int
    name: str
    prepaid: bool
    """Whether sandboxes need credit to run."""
    price_micros: dict[str, int]
    """Millionths of a unit of credit per second, by size."""
    request_burst: int
    requests_per_second: int
    """For each key."""
    snapshot_expiry_seconds: int
    """The default."""
    snapshots: int
    stored_bytes: int


@dataclass(frozen=True, kw_only=True)
class Port:
    created_at: datetime
    id: str
    object: Literal["port"]
    port: int
    sandbox_id: str
    url: str | None = field(default=None, repr=False)
    """Whoever has it can reach the port. Null for a read-only key."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    done_bytes: int
    total_bytes: int


class PullImage(TypedDict, total=False):
    name: str
    """The reference if left out."""
    password: str
    reference: Required[str]
    username: str


class PutSecret(TypedDict, total=False):
    header: str
    """Authorization if left out."""
    host: Required[str]
    """The exact host whose requests get the header."""
    name: Required[str]
    username: str
    """Sends the value as this user's Basic password."""
    value: Required[str]
    """Write-only."""


class Rollback(TypedDict, total=False):
    network_policy: NetworkPolicy
    """Required if the present policy is wider than the snapshot's."""
    processes: bool | None
    """False takes only the snapshot's disk."""
    snapshot_id: Required[str]
    """An id or name: one of the sandbox's own snapshots, or its ancestors'."""


class Rule(TypedDict, total=False):
    cidr: str
    """An IPv4 range, for TCP and UDP."""
    host: str
    """An exact name, or *.example.com for its subdomains."""
    ports: list[int]
    """With cidr: the ports allowed. All of them if left out."""
    protocol: str
    """With host: https (port 443, the default) or http (port 80)."""


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    auto_resume: bool
    boot_count: int
    """How often it has booted from its disk, or been created."""
    created_at: datetime
    defaults: Defaults
    env_keys: list[str]
    expires_at: datetime | None
    """When the runtime limit is reached."""
    group_id: str
    id: str
    idle_timeout_seconds: int
    image: str
    inherited: list[str]
    """The settings that came from its source."""
    last_snapshot_id: str | None
    """If it failed because its node was lost, the newest snapshot to restore it from."""
    metadata: dict[str, str]
    name: str | None
    network_bounds: list[NetworkPolicy] | None = None
    """Further policies that traffic must pass, until a request names a network_policy."""
    network_policy: NetworkPolicy
    node: str | None
    """In a cluster, the name of the node that has it."""
    object: Literal["sandbox"]
    on_timeout: Literal["terminate", "suspend", "shutdown"]
    parent_id: str | None
    """The sandbox that it was forked from, or whose snapshot it restored."""
    resumable_until: datetime | None
    retention_seconds: int
    secrets: list[str]
    size: str
    snapshot_id: str | None
    """The snapshot that it was restored from."""
    start_command: str | None
    status: Literal["provisioning", "running", "suspending", "suspended", "resuming", "deleting", "deleted", "failed"]
    status_reason: str | None
    suspended_at: datetime | None
    timeout_seconds: int


@dataclass(frozen=True, kw_only=True)
class Secret:
    created_at: datetime
    group_id: str
    header: str
    host: str
    id: str
    name: str
    object: Literal["secret"]
    username: str | None


class Signal(TypedDict, total=False):
    signal: Required[str]
    """A name such as TERM or SIGINT, or a number."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    auto_resume: bool
    available_at: datetime | None
    created_at: datetime
    defaults: Defaults
    deleted_at: datetime | None
    error: str | None
    expires_at: datetime | None
    group_id: str
    id: str
    idle_timeout_seconds: int
    image: str
    image_defaults: Defaults | None = None
    """Its image's user, folder and env. Given when one available snapshot is read."""
    kind: Literal["filesystem", "runtime"]
    name: str | None
    network_bounds: list[NetworkPolicy] | None = None
    """Further policies that traffic must pass, until a request names a network_policy."""
    network_policy: NetworkPolicy
    object: Literal["snapshot"]
    on_timeout: Literal["terminate", "suspend", "shutdown"]
    parent_id: str | None
    """The snapshot that the sandbox last came from or was captured in."""
    retention_seconds: int
    sandbox_id: str
    """Empty if it was imported."""
    size: str
    size_bytes: int
    """What its sandbox had written, plus any memory."""
    start_command: str | None
    status: Literal["pending", "available", "failed", "deleted"]
    timeout_seconds: int


class TerminalSize(TypedDict, total=False):
    cols: int
    """Default 80."""
    rows: int
    """Default 24."""


class UpdateAccount(TypedDict, total=False):
    name: str | None
    plan: str | None


class UpdateSandbox(TypedDict, total=False):
    auto_resume: bool | None
    """Whether activity resumes it. Default true."""
    defaults: Defaults
    """Replaces the defaults."""
    env: dict[str, str | None]
    """Merged; null removes a key."""
    idle_timeout_seconds: int | None
    """Suspends after this long without activity; 0 disables. Default 900."""
    metadata: dict[str, str]
    """Replaces the metadata."""
    name: str | None
    network_policy: NetworkPolicy
    on_timeout: Literal["terminate", "suspend", "shutdown"] | None
    retention_seconds: int | None
    """How long it can be resumed after a suspension; 0 for ever. Default 30 days."""
    secrets: list[str]
    timeout_minutes: int | None
    """timeout_seconds in minutes."""
    timeout_seconds: int | None
    """Continuous runtime; 0 disables. Default 86400."""


class UpdateSnapshot(TypedDict, total=False):
    expires_at: datetime | None
    name: str | None


@dataclass(frozen=True, kw_only=True)
class Usage:
    cost_micros: int
    day: str
    group_id: str
    id: str
    object: Literal["usage"]
    sandbox_id: str
    seconds: int
    size: str


class WriteFile(TypedDict, total=False):
    content: Required[str]
    encoding: Literal["utf8", "base64"]
    mode: str
    """Octal permissions, such as 755."""
    path: Required[str]
