"""A shop in Django and PostgreSQL, served through cguard."""
