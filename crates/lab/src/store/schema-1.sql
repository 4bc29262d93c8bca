-- Version 1 of the lab's database. Times are seconds since 1970.

-- One run of a plan, or one imported file.
CREATE TABLE campaigns (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    -- The plan's name, and its text. NULL for an import.
    plan TEXT,
    source TEXT,
    -- SHA-256 of all that decides what it measures, or of the imported text.
    digest TEXT NOT NULL,
    -- JSON: `Outline`.
    outline TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'interrupted', 'done')),
    started INTEGER NOT NULL,
    ended INTEGER,
    -- While it runs: the share that is done, the time left, and what it is doing.
    progress REAL NOT NULL DEFAULT 0,
    seconds_left REAL,
    activity TEXT
) STRICT;
CREATE INDEX campaigns_by_name ON campaigns (name);
CREATE INDEX campaigns_by_digest ON campaigns (digest);

-- One workload, with one value of each parameter, under one variant.
CREATE TABLE cases (
    id INTEGER PRIMARY KEY,
    campaign INTEGER NOT NULL REFERENCES campaigns,
    workload TEXT NOT NULL,
    -- JSON: an object of texts, with its keys in order.
    parameters TEXT NOT NULL,
    variant TEXT NOT NULL,
    -- The metric that it is judged by.
    metric TEXT,
    better TEXT CHECK (better IN ('higher', 'lower')),
    state TEXT NOT NULL CHECK (state IN ('pending', 'done', 'failed', 'skipped')),
    reason TEXT
) STRICT;
CREATE INDEX cases_by_campaign ON cases (campaign);

-- One measurement of a case. A superseded one is from hosts that were lost before the case was done.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    "case" INTEGER NOT NULL REFERENCES cases,
    started INTEGER NOT NULL,
    seconds REAL,
    state TEXT NOT NULL CHECK (state IN ('ok', 'failed', 'superseded')),
    reason TEXT,
    tool TEXT NOT NULL,
    -- 'emulated' if any of its hosts was.
    hardware TEXT NOT NULL CHECK (hardware IN ('real', 'emulated', 'unknown')),
    -- The inventory's group that it ran on.
    site TEXT,
    -- JSON: a list of texts.
    notes TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_case ON runs ("case");

CREATE TABLE metrics (
    run INTEGER NOT NULL REFERENCES runs,
    name TEXT NOT NULL,
    -- A number or a text.
    value ANY NOT NULL,
    unit TEXT NOT NULL,
    PRIMARY KEY (run, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE histograms (
    run INTEGER PRIMARY KEY REFERENCES runs,
    -- JSON: `Histogram`.
    histogram TEXT NOT NULL
) STRICT;

-- Tools' raw output and hosts' facts, each stored once.
CREATE TABLE documents (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE outputs (
    run INTEGER PRIMARY KEY REFERENCES runs,
    document INTEGER NOT NULL REFERENCES documents
) STRICT;

CREATE TABLE hosts (
    run INTEGER NOT NULL REFERENCES runs,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- JSON: the audit's `Facts`.
    facts INTEGER NOT NULL REFERENCES documents,
    PRIMARY KEY (run, name)
) STRICT, WITHOUT ROWID;
