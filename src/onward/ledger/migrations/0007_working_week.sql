-- From here on, a step that nothing has happened to has no row.

ALTER TABLE definitions ADD COLUMN outline TEXT;
CREATE INDEX executions_by_definition ON executions (definition);

ALTER TABLE steps ADD COLUMN sizes TEXT;

-- The expression is an item's path up to its last bracket, which names its loop.
CREATE INDEX items_in_order ON steps (execution, rtrim(path, replace(path, '[', '')), "position")
    WHERE "position" IS NOT NULL;
CREATE INDEX items_by_status
    ON steps (execution, rtrim(path, replace(path, '[', '')), status, "position")
    WHERE "position" IS NOT NULL;
CREATE INDEX steps_not_quiet ON steps (execution, status, path)
    WHERE path LIKE '%[%' AND (status NOT IN ('PENDING', 'COMPLETED', 'SKIPPED')
        OR is_tolerated OR in_flight OR doubt IS NOT NULL OR due_at IS NOT NULL);

CREATE INDEX attempts_in_doubt ON attempts (execution, started_at) WHERE outcome = 'in_doubt';

-- How many commits each state folder has made. That folder has the number too.
CREATE TABLE commit_counts (folder TEXT PRIMARY KEY, commits BIGINT NOT NULL);

-- It has a row from when the ledger is found to have gone back in time, until that is confirmed.
CREATE TABLE hold (since DOUBLE PRECISION NOT NULL);
ALTER TABLE executions ADD COLUMN went_back BOOLEAN NOT NULL DEFAULT FALSE;

CREATE INDEX executions_by_tick ON executions (workflow, scheduled_at) WHERE "trigger" = 'schedule';

ALTER TABLE executions ADD COLUMN free_resumes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE executions ADD COLUMN stopped_in_order BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE executions ADD COLUMN is_expected_to_resume BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE executions ADD COLUMN vars TEXT;

ALTER TABLE executions ADD COLUMN deadline DOUBLE PRECISION;
ALTER TABLE steps ADD COLUMN skips_dependents BOOLEAN NOT NULL DEFAULT FALSE;
