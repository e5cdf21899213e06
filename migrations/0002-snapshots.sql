-- The folded state at one event. It only saves time: deleting it changes no answer.
CREATE TABLE snapshots (
  seq     INTEGER PRIMARY KEY,
  version INTEGER NOT NULL,
  state   TEXT NOT NULL,
  note    TEXT NOT NULL -- signed by the ledger's key over the state's digest and the event's hash
);
