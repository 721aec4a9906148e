"""From each older format of a SQLite log to the next. PostgreSQL's first format is version 2.

The snapshots are saved files, which have migrations of their own.
"""

# Version 2 keeps long arrays as bytes, and dates the replies so that they can be trimmed.
UPGRADES = {
    1: [
        "ALTER TABLE events ADD COLUMN arrays BLOB",
        "ALTER TABLE replies ADD COLUMN time REAL NOT NULL DEFAULT 0",
        "UPDATE replies SET time = coalesce((SELECT time FROM events ORDER BY seq DESC LIMIT 1), 0)",
        "CREATE INDEX replies_by_time ON replies (time)",
    ],
}

# A log that is only read stays as it is, behind views that give it today's columns.
VIEWS = {
    1: [
        "CREATE TEMP VIEW events AS SELECT *, NULL AS arrays FROM main.events",
        "CREATE TEMP VIEW replies AS SELECT *, "
        "coalesce((SELECT time FROM main.events ORDER BY seq DESC LIMIT 1), 0.0) AS time FROM main.replies",
    ],
}
