-- Ledger format 1, for SQLite and, less "WITHOUT ROWID", PostgreSQL. Money is whole millionths.
-- `seq` is the number of the transaction that last wrote a row, so that workers can ask what is new.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE counters (seq BIGINT NOT NULL, generation BIGINT NOT NULL);
INSERT INTO counters VALUES (0, 0);

-- Never changed or removed. `kind` is click, credit, or `conversion` and the hash of its order.
CREATE TABLE entries (
    decision BYTEA NOT NULL, position INTEGER NOT NULL, kind TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL, day TEXT NOT NULL,
    campaign TEXT NOT NULL, advertiser TEXT NOT NULL, ad TEXT NOT NULL, site TEXT NOT NULL,
    charged BIGINT NOT NULL,  -- negative for a credit
    value BIGINT NOT NULL,    -- a click's price, or a conversion's value
    note TEXT NOT NULL,       -- why a click was not billed or was credited, or the order's id
    PRIMARY KEY (decision, position, kind)
);
CREATE TABLE totals (
    day TEXT NOT NULL, campaign TEXT NOT NULL, advertiser TEXT NOT NULL, ad TEXT NOT NULL, site TEXT NOT NULL,
    impressions BIGINT NOT NULL, predicted_clicks DOUBLE PRECISION NOT NULL,
    clicks BIGINT NOT NULL, spend BIGINT NOT NULL, unbilled_clicks BIGINT NOT NULL, over_budget BIGINT NOT NULL,
    credited BIGINT NOT NULL, conversions BIGINT NOT NULL, conversion_value DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, campaign, advertiser, ad, site)
) WITHOUT ROWID;
-- What has yet to be added to the totals. Appending touches one page, and adding one for each row.
CREATE TABLE unsummed AS SELECT * FROM totals;
CREATE TABLE traffic (
    day TEXT NOT NULL, site TEXT NOT NULL,
    requests BIGINT NOT NULL, filled BIGINT NOT NULL, predicted_clicks DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, site)
);

-- The day '' is all time.
CREATE TABLE spent (
    campaign TEXT NOT NULL, day TEXT NOT NULL, amount BIGINT NOT NULL, seq BIGINT NOT NULL,
    PRIMARY KEY (campaign, day)
) WITHOUT ROWID;
CREATE INDEX spent_seq ON spent (seq);
CREATE TABLE budgets (campaign TEXT PRIMARY KEY, daily BIGINT, total BIGINT, seq BIGINT NOT NULL);
CREATE INDEX budgets_seq ON budgets (seq);

-- Pruned once they expire. `seen` holds impressions, orders, and who clicked which ad lately.
CREATE TABLE seen (key BYTEA PRIMARY KEY, expires DOUBLE PRECISION NOT NULL) WITHOUT ROWID;
CREATE INDEX seen_expires ON seen (expires);
CREATE TABLE views (
    viewer BIGINT NOT NULL, ad TEXT NOT NULL, day TEXT NOT NULL,
    count BIGINT NOT NULL, cap BIGINT NOT NULL, seq BIGINT NOT NULL,
    PRIMARY KEY (day, viewer, ad)
);
CREATE INDEX views_at_cap ON views (seq) WHERE count >= cap;
CREATE TABLE retired (ad TEXT PRIMARY KEY, url TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL);

-- The inventory: one whole table of ads, and each ad's latest edit since. A deleted ad's fields are null.
CREATE TABLE inventory (generation BIGINT PRIMARY KEY, ads BYTEA NOT NULL);
CREATE TABLE edits (ad TEXT PRIMARY KEY, fields BYTEA, seq BIGINT NOT NULL);
CREATE INDEX edits_seq ON edits (seq);
