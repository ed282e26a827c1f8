-- From here on, a step that nothing has happened to has no row.

ALTER TABLE definitions ADD COLUMN outline TEXT;
CREATE INDEX executions_by_definition ON executions (definition);

ALTER TABLE steps ADD COLUMN sizes TEXT;

-- A step that waits for a place is in its pool's line, and an attempt that has one holds it.
ALTER TABLE steps ADD COLUMN pool TEXT;
ALTER TABLE steps ADD COLUMN waits_since DOUBLE PRECISION;
CREATE INDEX steps_in_line ON steps (pool, waits_since) WHERE pool IS NOT NULL;
ALTER TABLE attempts ADD COLUMN pool TEXT;
CREATE INDEX attempts_with_places ON attempts (pool)
    WHERE pool IS NOT NULL AND (outcome IS NULL OR is_unconfirmed);
ALTER TABLE executions ADD COLUMN pool TEXT;

-- The expression is an item's path up to its last bracket, which names its loop.
CREATE INDEX items_in_order ON steps (execution, rtrim(path, replace(path, '[', '')), "position")
    WHERE "position" IS NOT NULL;
CREATE INDEX items_by_status
    ON steps (execution, rtrim(path, replace(path, '[', '')), status, "position")
    WHERE "position" IS NOT NULL;
CREATE INDEX steps_not_quiet ON steps (execution, status, path)
    WHERE path LIKE '%[%' AND (status NOT IN ('PENDING', 'COMPLETED', 'SKIPPED')
        OR is_tolerated OR in_flight OR doubt IS NOT NULL OR due_at IS NOT NULL OR pool IS NOT NULL);

CREATE INDEX attempts_in_doubt ON attempts (execution, started_at) WHERE outcome = 'in_doubt';

-- How many commits each state folder has made. That folder has the number too.
CREATE TABLE commit_counts (folder TEXT PRIMARY KEY, commits BIGINT NOT NULL);

-- It has a row from when the ledger is found to have gone back in time, until that is confirmed.
CREATE TABLE hold (since DOUBLE PRECISION NOT NULL);
ALTER TABLE executions ADD COLUMN went_back BOOLEAN NOT NULL DEFAULT FALSE;

-- The ticks that have an execution. Its rows outlast pruning.
CREATE TABLE ticks (
    workflow TEXT NOT NULL,
    tick TEXT NOT NULL, -- in UTC or, if an earlier release ran it, in its schedule's zone
    variant TEXT NOT NULL, -- tells apart the schedules that share a tick
    execution TEXT NOT NULL,
    PRIMARY KEY (workflow, tick, variant)
);
INSERT INTO ticks (workflow, tick, variant, execution)
    SELECT workflow, scheduled_at, min(id), min(id) FROM executions
    WHERE scheduled_at IS NOT NULL GROUP BY workflow, scheduled_at, inputs;

-- A tick before the latest of these may have had an execution that is forgotten.
CREATE TABLE ticks_known (since DOUBLE PRECISION NOT NULL);
INSERT INTO ticks_known (since) SELECT at FROM audit ORDER BY number DESC LIMIT 1;

ALTER TABLE schedules ADD COLUMN served_since DOUBLE PRECISION NOT NULL DEFAULT 0;

-- A pause stays after its end, so that its ticks are never caught up.
CREATE TABLE pauses (
    workflow TEXT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    until DOUBLE PRECISION,
    reason TEXT,
    actor TEXT NOT NULL
);
CREATE INDEX pauses_by_workflow ON pauses (workflow);

ALTER TABLE executions ADD COLUMN free_resumes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE executions ADD COLUMN stopped_in_order BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE executions ADD COLUMN is_expected_to_resume BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE executions ADD COLUMN vars TEXT;

ALTER TABLE executions ADD COLUMN deadline DOUBLE PRECISION;
ALTER TABLE steps ADD COLUMN skips_dependents BOOLEAN NOT NULL DEFAULT FALSE;

ALTER TABLE executions ADD COLUMN origin TEXT;
ALTER TABLE executions ADD COLUMN backfill_limit INTEGER;
ALTER TABLE executions ADD COLUMN concurrency INTEGER;
ALTER TABLE executions ADD COLUMN is_admitted BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX executions_admitted ON executions (number) WHERE is_admitted;
ALTER TABLE executions ADD COLUMN pending_retry TEXT;

-- Those that wait for the same limits make a line, which is passed over whole while they are full.
CREATE INDEX executions_in_line ON executions (status, (
    CASE WHEN started_at IS NOT NULL OR is_admitted OR coalesce(concurrency, backfill_limit) IS NULL
    THEN '' ELSE workflow || ' ' || CAST(coalesce(concurrency, 0) AS VARCHAR)
    || ' ' || CAST(coalesce(backfill_limit, 0) AS VARCHAR) END
), number) WHERE status = 'QUEUED';

ALTER TABLE steps ADD COLUMN rounds INTEGER NOT NULL DEFAULT 0;
ALTER TABLE steps ADD COLUMN renewals INTEGER NOT NULL DEFAULT 0;
ALTER TABLE steps ADD COLUMN is_unclear BOOLEAN NOT NULL DEFAULT FALSE;
-- Earlier releases kept only the words of a failure that leaves the step's effect in doubt.
UPDATE steps SET is_unclear = TRUE WHERE status = 'FAILED' AND (
    error LIKE 'timed out after %' OR error LIKE 'was killed by %'
    OR error LIKE 'exit code 137%' OR error LIKE 'exit code 143%'
    OR error LIKE '% was sent, but no reply came %' OR error LIKE '%, but its reply broke off %'
);
ALTER TABLE steps ADD COLUMN added_to TEXT;
ALTER TABLE steps ADD COLUMN "rank" INTEGER;
CREATE INDEX steps_added ON steps (execution, added_to, "rank") WHERE added_to IS NOT NULL;

CREATE TABLE sent_events (
    execution TEXT NOT NULL REFERENCES executions (id),
    number BIGINT NOT NULL,
    name TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    data TEXT, -- until a step has it as its output
    "key" TEXT,
    digest TEXT NOT NULL,
    taken_by TEXT,
    PRIMARY KEY (execution, number)
);
CREATE UNIQUE INDEX one_event_per_key ON sent_events (execution, "key") WHERE "key" IS NOT NULL;
CREATE INDEX events_not_taken ON sent_events (execution, number) WHERE taken_by IS NULL;

ALTER TABLE steps ADD COLUMN definition TEXT;
CREATE INDEX steps_by_definition ON steps (definition) WHERE definition IS NOT NULL;
ALTER TABLE steps ADD COLUMN digest TEXT;
ALTER TABLE steps ADD COLUMN is_final BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE steps ADD COLUMN awaits INTEGER;
ALTER TABLE steps ADD COLUMN unmatched_from INTEGER;
ALTER TABLE steps ADD COLUMN bodies INTEGER NOT NULL DEFAULT 0;

CREATE TABLE asset_outline (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    engine TEXT NOT NULL,
    assets TEXT, -- the last good ones
    problems TEXT
);

ALTER TABLE outbox ADD COLUMN reached TEXT; -- a digest of each recipient that has it already
ALTER TABLE outbox ADD COLUMN refused_since DOUBLE PRECISION;

ALTER TABLE assets ADD COLUMN batch BIGINT;
ALTER TABLE assets ADD COLUMN checks TEXT;

-- For metrics. The rows with no workflow count the finished executions that are not yet pruned.
CREATE TABLE totals (
    workflow TEXT NOT NULL,
    what TEXT NOT NULL,
    bucket INTEGER NOT NULL,
    times BIGINT NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (workflow, what, bucket)
);
INSERT INTO totals (workflow, what, bucket, times, seconds)
    SELECT '', status, 0, count(*), 0 FROM executions
    WHERE status IN ('COMPLETED', 'FAILED', 'CANCELLED') GROUP BY status;

-- Where an execution stopped and went on, however many events its loops have.
CREATE INDEX audit_of_stops ON audit (execution, number) WHERE type IN (
    'execution.interrupted', 'execution.completed', 'execution.failed', 'execution.cancelled',
    'execution.auto_resume', 'execution.retried', 'execution.settled', 'step.resolved'
);

ALTER TABLE executions ADD COLUMN dismissed_at DOUBLE PRECISION;
CREATE INDEX executions_by_creation ON executions (created_at, number);
CREATE INDEX failures_by_end ON executions (status, finished_at)
    WHERE status = 'FAILED' AND dismissed_at IS NULL;
CREATE INDEX steps_asking ON steps (execution) WHERE status = 'AWAITING_APPROVAL';

ALTER TABLE steps ADD COLUMN resolved_by TEXT;
UPDATE steps SET resolved_by = audit.actor FROM audit WHERE audit.type = 'step.resolved'
    AND (audit.execution, audit.step, audit.at) = (steps.execution, steps.path, steps.finished_at);

ALTER TABLE audit ADD COLUMN workflow TEXT;
UPDATE audit SET workflow = executions.workflow FROM executions WHERE executions.id = audit.execution;
-- The others have it in their message's first quotes. The trims drop all that is before a quote.
UPDATE audit SET workflow = substr(ltrim(message, replace(message, '''', '')), 2)
    WHERE type IN ('schedule.missed', 'schedule.skipped', 'trigger.failed', 'trigger.repeated');
UPDATE audit SET workflow = substr(
    workflow, 1, length(workflow) - length(ltrim(workflow, replace(workflow, '''', '')))
) WHERE type IN ('schedule.missed', 'schedule.skipped', 'trigger.failed', 'trigger.repeated');
CREATE INDEX audit_by_workflow ON audit (workflow, number) WHERE workflow IS NOT NULL;

-- The notifications after an account's inbox_read that it has read, one by one.
CREATE TABLE notifications_read (
    notification BIGINT NOT NULL REFERENCES notifications (number) ON DELETE CASCADE,
    account TEXT NOT NULL REFERENCES accounts (name) ON DELETE CASCADE,
    PRIMARY KEY (notification, account)
);

-- {sqlite} An index of what a search looks in. PostgreSQL has one only as an extension.
CREATE VIRTUAL TABLE search USING fts5 (words, content='', contentless_delete=1, tokenize='trigram');
INSERT INTO search (rowid, words)
    SELECT number, id || ' ' || coalesce("key", '') || ' ' || substr(inputs, 1, 10000) FROM executions;
CREATE TRIGGER search_added AFTER INSERT ON executions BEGIN
    INSERT INTO search (rowid, words) VALUES (
        new.number, new.id || ' ' || coalesce(new."key", '') || ' ' || substr(new.inputs, 1, 10000)
    );
END;
CREATE TRIGGER search_removed AFTER DELETE ON executions BEGIN
    DELETE FROM search WHERE rowid = old.number;
END;
-- {/sqlite}
