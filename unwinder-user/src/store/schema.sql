-- Format 1. Times are nanoseconds since the Unix epoch; an id of 0 means "none".

CREATE TABLE names (
    id   INTEGER PRIMARY KEY,
    text TEXT NOT NULL UNIQUE
) STRICT;

CREATE TABLE modules (
    id             INTEGER PRIMARY KEY,
    path           INTEGER NOT NULL, -- names.id
    build_id       INTEGER NOT NULL, -- names.id
    is_interpreter INTEGER NOT NULL,
    UNIQUE (path, build_id, is_interpreter)
) STRICT;

CREATE TABLE frames (
    id         INTEGER PRIMARY KEY,
    kind       INTEGER NOT NULL,
    name       INTEGER NOT NULL, -- names.id
    file       INTEGER NOT NULL, -- names.id
    line       INTEGER NOT NULL,
    first_line INTEGER NOT NULL,
    module     INTEGER NOT NULL, -- modules.id
    address    INTEGER NOT NULL, -- 64 bits, in two's complement
    inlined    INTEGER NOT NULL,
    UNIQUE (name, line, file, module, address, first_line, kind, inlined)
) STRICT;

CREATE TABLE stacks (
    id      INTEGER PRIMARY KEY,
    callers INTEGER NOT NULL, -- stacks.id, always less than id
    frames  BLOB NOT NULL,    -- message Run
    UNIQUE (callers, frames)
) STRICT;

CREATE TABLE threads (
    id           INTEGER PRIMARY KEY,
    labels       INTEGER NOT NULL, -- names.id of a JSON object
    pid          INTEGER NOT NULL,
    process_name INTEGER NOT NULL, -- names.id
    tid          INTEGER NOT NULL,
    name         INTEGER NOT NULL, -- names.id
    UNIQUE (labels, pid, tid, process_name, name)
) STRICT;

CREATE TABLE intervals (
    id         INTEGER PRIMARY KEY,
    tier       TEXT NOT NULL CHECK (tier IN ('interval', 'minute', 'summary', 'hour')),
    first      INTEGER NOT NULL, -- the sequence numbers of the recorded intervals that it holds
    last       INTEGER NOT NULL,
    start_time INTEGER NOT NULL,
    end_time   INTEGER NOT NULL,
    recorded   INTEGER NOT NULL, -- how much of that time the agent was sampling
    mode       TEXT NOT NULL,
    period     INTEGER NOT NULL,
    lost       INTEGER NOT NULL,
    entries    INTEGER NOT NULL  -- pairs of thread and stack
) STRICT;
CREATE INDEX intervals_by_sequence ON intervals (last);

CREATE TABLE counts (
    id      INTEGER PRIMARY KEY, -- intervals.id
    totals  BLOB NOT NULL,       -- message Totals
    samples BLOB NOT NULL        -- message Samples
) STRICT;

CREATE TABLE sequence (last INTEGER NOT NULL) STRICT;
INSERT INTO sequence VALUES (0);

CREATE TABLE exports (
    destination TEXT PRIMARY KEY,
    last        INTEGER NOT NULL -- the sequence number that it has been sent up to
) STRICT, WITHOUT ROWID;
