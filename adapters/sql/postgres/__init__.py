"""PostgreSQL, through psycopg."""

from postline.adapters.sql.postgres.queries import PostgresQueries
from postline.adapters.sql.postgres.tables import PostgresTables

__all__ = ["PostgresQueries", "PostgresTables"]
