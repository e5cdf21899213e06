-- The pages of a tree that holds the projections of the runs at rest, and their indexes. The snapshot signs the root's
-- digest, and each page has those of its children. It only saves time: deleting it changes no answer.
CREATE TABLE archive (
  id   INTEGER PRIMARY KEY,
  page TEXT NOT NULL
);
