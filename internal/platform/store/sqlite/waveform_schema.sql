CREATE TABLE IF NOT EXISTS fresh_blocks (
	device  TEXT NOT NULL,
	start   INTEGER NOT NULL, -- of the window
	serial  INTEGER NOT NULL,
	summary BLOB,
	data    BLOB NOT NULL,
	PRIMARY KEY (device, start, serial)
) STRICT;

CREATE TABLE IF NOT EXISTS merged_blocks (
	device  TEXT NOT NULL,
	start   INTEGER NOT NULL,
	serial  INTEGER NOT NULL,
	summary BLOB, -- ahead of the data, so that it can be read without it
	data    BLOB NOT NULL,
	PRIMARY KEY (device, start, serial)
) STRICT;
