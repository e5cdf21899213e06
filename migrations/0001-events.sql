-- The ledger. Every column but these three is generated from `body`.
CREATE TABLE events (
  seq  INTEGER PRIMARY KEY,
  body TEXT NOT NULL,
  hash BLOB NOT NULL,
  run  TEXT GENERATED ALWAYS AS (json_extract(body, '$.run')) VIRTUAL,
  type TEXT GENERATED ALWAYS AS (json_extract(body, '$.type')) VIRTUAL
);

CREATE INDEX events_by_run ON events (run, seq);

-- A launch's resume file needs a stage's few records from among its many metrics.
CREATE INDEX records_by_run ON events (run, seq) WHERE type = 'stage.record';

CREATE TRIGGER events_refuse_update BEFORE UPDATE ON events
BEGIN
  SELECT RAISE(ABORT, 'the ledger is append-only');
END;

CREATE TRIGGER events_refuse_delete BEFORE DELETE ON events
BEGIN
  SELECT RAISE(ABORT, 'the ledger is append-only');
END;

-- INSERT OR REPLACE would otherwise delete a row without firing the trigger above.
CREATE TRIGGER events_refuse_replace BEFORE INSERT ON events
WHEN EXISTS (SELECT 1 FROM events WHERE seq = NEW.seq)
BEGIN
  SELECT RAISE(ABORT, 'the ledger is append-only');
END;
