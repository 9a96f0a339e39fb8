CREATE TABLE records (
	collection TEXT NOT NULL,
	id         TEXT NOT NULL,
	version    INTEGER NOT NULL,
	body       TEXT NOT NULL, -- a JSON object
	keys       TEXT NOT NULL, -- a JSON array, or null
	checksum   INTEGER NOT NULL, -- of the columns above
	PRIMARY KEY (collection, id)
) STRICT;

CREATE TABLE entries (
	collection TEXT NOT NULL,
	cursor     TEXT NOT NULL,
	id         TEXT NOT NULL,
	PRIMARY KEY (collection, cursor)
) STRICT, WITHOUT ROWID;

CREATE TABLE changes (
	seq        INTEGER PRIMARY KEY,
	last_seq   INTEGER NOT NULL, -- of the same commit
	collection TEXT NOT NULL,
	id         TEXT NOT NULL,
	version    INTEGER NOT NULL,
	body       TEXT, -- NULL for a deletion
	keys       TEXT NOT NULL,
	checksum   INTEGER NOT NULL -- as in records
) STRICT;

CREATE TABLE runs (
	run    INTEGER PRIMARY KEY,
	hour   INTEGER NOT NULL,
	length INTEGER NOT NULL -- how many chunks were ever put in it
) STRICT;
CREATE INDEX runs_by_hour ON runs (hour);

CREATE TABLE fresh_chunks (
	run       INTEGER NOT NULL,
	device    TEXT NOT NULL,
	serial    INTEGER NOT NULL,
	summaries BLOB,
	arrays    BLOB NOT NULL,
	PRIMARY KEY (run, device, serial)
) STRICT, WITHOUT ROWID;

CREATE TABLE merged_chunks (
	device    TEXT NOT NULL,
	hour      INTEGER NOT NULL,
	serial    INTEGER NOT NULL,
	summaries BLOB, -- ahead of the arrays, so that it can be read without them
	arrays    BLOB NOT NULL,
	PRIMARY KEY (device, hour, serial)
) STRICT;
