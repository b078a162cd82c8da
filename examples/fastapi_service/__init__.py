"""A product catalogue in SQLite, served through cguard."""
