-- The key's signature on the newest event, replaced inside every commit. Anchors follow only some commits,
-- and without this a daemon would sign on top of whatever someone else had appended since the last.
CREATE TABLE last_commit (
  only INTEGER PRIMARY KEY CHECK (only = 1),
  note TEXT NOT NULL
);
