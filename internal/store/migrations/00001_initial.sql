-- +goose Up
-- Times are microseconds since 1970, and 0 means unset. seq orders a table's rows by creation.
-- Both SQLite and PostgreSQL run this.

CREATE TABLE accounts (
    id             TEXT PRIMARY KEY,
    seq            BIGINT NOT NULL,
    created_at     BIGINT NOT NULL,
    name           TEXT NOT NULL,
    plan           TEXT NOT NULL,
    operator       BOOLEAN NOT NULL,
    balance_micros BIGINT NOT NULL,
    default_group  TEXT NOT NULL
);
CREATE INDEX accounts_listed ON accounts (seq);

CREATE TABLE groups (
    id                TEXT PRIMARY KEY,
    seq               BIGINT NOT NULL,
    created_at        BIGINT NOT NULL,
    account_id        TEXT NOT NULL REFERENCES accounts,
    name              TEXT NOT NULL,
    concurrency_limit BIGINT NOT NULL,
    network_ceiling   TEXT NOT NULL,
    default_policy    TEXT NOT NULL,
    open_cidrs        TEXT NOT NULL,
    UNIQUE (account_id, name)
);
CREATE INDEX groups_by_account ON groups (account_id, seq);

CREATE TABLE keys (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    account_id TEXT NOT NULL REFERENCES accounts,
    group_id   TEXT NOT NULL,
    name       TEXT NOT NULL,
    hash       TEXT NOT NULL UNIQUE,
    hint       TEXT NOT NULL,
    read_only  BOOLEAN NOT NULL,
    admin      BOOLEAN NOT NULL,
    rested_at  BIGINT NOT NULL
);
CREATE INDEX keys_by_account ON keys (account_id, seq);

CREATE TABLE secrets (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    account_id TEXT NOT NULL REFERENCES accounts,
    group_id   TEXT NOT NULL REFERENCES groups ON DELETE CASCADE,
    name       TEXT NOT NULL,
    host       TEXT NOT NULL,
    header     TEXT NOT NULL,
    username   TEXT NOT NULL,
    value      TEXT NOT NULL, -- sealed
    UNIQUE (group_id, name)
);

CREATE TABLE images (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    account_id TEXT NOT NULL, -- empty for base, which all accounts share
    name       TEXT NOT NULL,
    digest     TEXT NOT NULL,
    size_bytes BIGINT NOT NULL,
    UNIQUE (account_id, name)
);

CREATE TABLE sandboxes (
    id              TEXT PRIMARY KEY,
    seq             BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    account_id      TEXT NOT NULL REFERENCES accounts,
    group_id        TEXT NOT NULL,
    name            TEXT NOT NULL,
    metadata        TEXT NOT NULL,
    status          TEXT NOT NULL,
    status_reason   TEXT NOT NULL,
    image           TEXT NOT NULL,
    image_digest    TEXT NOT NULL,
    settings        TEXT NOT NULL,
    caps            TEXT NOT NULL,
    env             TEXT NOT NULL, -- sealed
    ingress         TEXT NOT NULL,
    env_keys        TEXT NOT NULL,
    secrets         TEXT NOT NULL,
    headers         TEXT NOT NULL, -- sealed
    token_keys      TEXT NOT NULL,
    inherited       TEXT NOT NULL,
    source_id       TEXT NOT NULL,
    parent_id       TEXT NOT NULL,
    head_id         TEXT NOT NULL,
    machine         TEXT NOT NULL,
    disk            TEXT NOT NULL,
    checkpoint      TEXT NOT NULL,
    node            TEXT NOT NULL,
    parcel          TEXT NOT NULL,
    stored          BOOLEAN NOT NULL,
    moving          BOOLEAN NOT NULL,
    stranded        BOOLEAN NOT NULL,
    last_snapshot_id TEXT NOT NULL,
    base_bytes      BIGINT NOT NULL,
    stored_bytes    BIGINT NOT NULL,
    boot_count      BIGINT NOT NULL,
    started_at      BIGINT NOT NULL,
    metered_at      BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    suspended_at    BIGINT NOT NULL,
    resumable_until BIGINT NOT NULL,
    ended_at        BIGINT NOT NULL,
    UNIQUE (id, status) -- for labels
);
-- Each filter has an index for the default list, which leaves out the deleted, and one for a list by status.
CREATE INDEX sandboxes_listed ON sandboxes (account_id, seq) WHERE status <> 'deleted';
CREATE INDEX sandboxes_by_status ON sandboxes (status, account_id, seq);
CREATE INDEX sandboxes_listed_by_group ON sandboxes (account_id, group_id, seq) WHERE status <> 'deleted';
CREATE INDEX sandboxes_by_group ON sandboxes (account_id, group_id, status, seq);
CREATE INDEX sandboxes_listed_by_name ON sandboxes (account_id, name, seq) WHERE status <> 'deleted';
CREATE INDEX sandboxes_by_name ON sandboxes (account_id, name, status, seq);
CREATE INDEX sandboxes_with_tokens ON sandboxes (status, id, token_keys) WHERE token_keys <> '';
CREATE INDEX sandboxes_metered ON sandboxes (account_id) WHERE metered_at > 0;
CREATE INDEX sandboxes_retained ON sandboxes (resumable_until) WHERE resumable_until > 0;
CREATE INDEX sandboxes_ended ON sandboxes (ended_at) WHERE ended_at > 0;
CREATE INDEX sandboxes_pinning ON sandboxes (image_digest) WHERE disk <> '';
CREATE INDEX sandboxes_unreleased ON sandboxes (status) WHERE status = 'failed' AND disk <> '';
CREATE INDEX sandboxes_by_node ON sandboxes (node, status) WHERE node <> '';
CREATE INDEX sandboxes_moving ON sandboxes (node) WHERE moving;

CREATE TABLE labels ( -- a sandbox's metadata, with those of its columns that a list needs
    id         TEXT NOT NULL,
    seq        BIGINT NOT NULL,
    account_id TEXT NOT NULL,
    status     TEXT NOT NULL,
    label      TEXT NOT NULL, -- a hash of key=value
    PRIMARY KEY (id, label),
    FOREIGN KEY (id, status) REFERENCES sandboxes (id, status) ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE INDEX labels_listed ON labels (account_id, label, seq) WHERE status <> 'deleted';
CREATE INDEX labels_by_status ON labels (account_id, label, status, seq);

CREATE TABLE snapshots (
    id           TEXT PRIMARY KEY,
    seq          BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    account_id   TEXT NOT NULL REFERENCES accounts,
    group_id     TEXT NOT NULL,
    sandbox_id   TEXT NOT NULL,
    parent_id    TEXT NOT NULL,
    name         TEXT NOT NULL,
    kind         TEXT NOT NULL,
    status       TEXT NOT NULL,
    error        TEXT NOT NULL,
    image        TEXT NOT NULL,
    image_digest TEXT NOT NULL,
    settings     TEXT NOT NULL,
    caps         TEXT NOT NULL,
    env          TEXT NOT NULL, -- sealed
    ingress      TEXT NOT NULL,
    held         BOOLEAN NOT NULL,
    node         TEXT NOT NULL,
    parcel       TEXT NOT NULL,
    disk_bytes   BIGINT NOT NULL,
    memory_bytes BIGINT NOT NULL,
    available_at BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    ended_at     BIGINT NOT NULL
);
CREATE INDEX snapshots_by_account ON snapshots (account_id, seq);
CREATE INDEX snapshots_by_status ON snapshots (status, account_id, seq);
CREATE INDEX snapshots_by_group ON snapshots (account_id, group_id, seq);
CREATE INDEX snapshots_by_name ON snapshots (account_id, name, seq);
CREATE INDEX snapshots_by_sandbox ON snapshots (account_id, sandbox_id, seq);
CREATE INDEX snapshots_named ON snapshots (group_id, name, seq);
CREATE INDEX snapshots_expiring ON snapshots (expires_at) WHERE ended_at = 0 AND expires_at > 0;
CREATE INDEX snapshots_ended ON snapshots (held, ended_at) WHERE ended_at > 0;
CREATE INDEX snapshots_pinning ON snapshots (image_digest) WHERE held;

CREATE TABLE events (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    type       TEXT NOT NULL,
    subject    TEXT NOT NULL, -- events of one type and subject are merged
    message    TEXT NOT NULL,
    egress     TEXT NOT NULL,
    count      BIGINT NOT NULL,
    last_at    BIGINT NOT NULL,
    UNIQUE (sandbox_id, type, subject)
);
CREATE INDEX events_by_sandbox ON events (sandbox_id, seq);
CREATE INDEX events_by_type ON events (sandbox_id, type, seq);

CREATE TABLE ports (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    port       BIGINT NOT NULL,
    hash       TEXT NOT NULL UNIQUE, -- of the label
    label      TEXT NOT NULL, -- sealed
    UNIQUE (sandbox_id, port)
);

CREATE TABLE usage (
    id          TEXT PRIMARY KEY, -- sandbox and day
    seq         BIGINT NOT NULL,
    created_at  BIGINT NOT NULL,
    account_id  TEXT NOT NULL REFERENCES accounts,
    group_id    TEXT NOT NULL,
    sandbox_id  TEXT NOT NULL,
    day         TEXT NOT NULL,
    size        TEXT NOT NULL,
    seconds     BIGINT NOT NULL,
    cost_micros BIGINT NOT NULL
);
CREATE INDEX usage_by_account ON usage (account_id, seq);
CREATE INDEX usage_by_group ON usage (account_id, group_id, seq);
CREATE INDEX usage_by_sandbox ON usage (account_id, sandbox_id, seq);

CREATE TABLE credits ( -- a balance is the sum of these, less the cost of the usage
    id            TEXT PRIMARY KEY,
    seq           BIGINT NOT NULL,
    created_at    BIGINT NOT NULL,
    account_id    TEXT NOT NULL REFERENCES accounts,
    amount_micros BIGINT NOT NULL
);

CREATE TABLE replays ( -- idempotency keys
    id          TEXT PRIMARY KEY, -- account and key
    seq         BIGINT NOT NULL,
    created_at  BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    results     TEXT NOT NULL
);
CREATE INDEX replays_by_age ON replays (created_at);

CREATE TABLE passes ( -- the console's links and sessions
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    key_id     TEXT NOT NULL REFERENCES keys ON DELETE CASCADE,
    kind       TEXT NOT NULL,
    content    TEXT NOT NULL, -- sealed
    expires_at BIGINT NOT NULL
);
CREATE INDEX passes_by_key ON passes (key_id, kind, seq);

-- The rest stays empty on a single host.

CREATE TABLE clusters (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    key_hash   TEXT NOT NULL
);

CREATE TABLE nodes (
    id              TEXT PRIMARY KEY,
    seq             BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    address         TEXT NOT NULL,
    session         TEXT NOT NULL UNIQUE, -- so that changing it waits for FOR KEY SHARE; the id while it is lost
    lost            BOOLEAN NOT NULL,
    cordoned        BOOLEAN NOT NULL,
    cpu_features    TEXT NOT NULL,
    lease_micros    BIGINT NOT NULL,
    renewed_at      BIGINT NOT NULL,
    open            BOOLEAN NOT NULL,
    draining        BOOLEAN NOT NULL,
    running         BIGINT NOT NULL,
    promised_memory BIGINT NOT NULL,
    free_memory     BIGINT NOT NULL,
    free_disk       BIGINT NOT NULL
);

CREATE TABLE notices (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    node       TEXT NOT NULL,
    subject    TEXT NOT NULL
);
CREATE INDEX notices_by_node ON notices (node);

CREATE TABLE parcels (
    id         TEXT PRIMARY KEY,
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    holder     TEXT NOT NULL,
    node       TEXT NOT NULL,
    sum        TEXT NOT NULL,
    needs      TEXT NOT NULL,
    facts      TEXT NOT NULL,
    unused_at  BIGINT NOT NULL
);
CREATE INDEX parcels_by_holder ON parcels (holder, seq);
CREATE INDEX parcels_by_node ON parcels (node) WHERE node <> '';

CREATE TABLE copies (
    id         TEXT PRIMARY KEY, -- node and name
    seq        BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    node       TEXT NOT NULL,
    name       TEXT NOT NULL
);
CREATE INDEX copies_by_name ON copies (name, node);
CREATE INDEX copies_by_node ON copies (node);

CREATE TABLE commits ( -- the last transaction of each of PostgreSQL's writers
    slot    TEXT PRIMARY KEY,
    token   TEXT NOT NULL,
    used_at BIGINT NOT NULL
);
