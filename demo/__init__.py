"""An incident, replayed against SQLite with plain cache-aside and with cguard. Run `python -m demo`."""
