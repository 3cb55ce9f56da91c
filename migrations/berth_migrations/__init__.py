"""Alembic migrations of Berth's database."""
