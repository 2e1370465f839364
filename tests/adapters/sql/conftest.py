"""An empty database of each kind, and a connection of the test's own to it."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from postline.adapters.sql import build
from tests.servers.postgres import PostgresServer


class Database:
    def __init__(self, url, connection, folder):
        self.url, self.connection, self.folder = url, connection, folder
        self.is_postgres = url.startswith("postgres")
        self.numbered = (
            "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
            if self.is_postgres
            else "INTEGER PRIMARY KEY AUTOINCREMENT"
        )
        self.exact = "NUMERIC" if self.is_postgres else "TEXT"

    def run(self, *statements):
        """Gives the rows of the last."""
        for statement in statements:
            cursor = self.connection.execute(statement)
        return cursor.fetchall() if cursor.description else None

    def adapter(self, program, **settings):
        return build("db", {"url": self.url, **settings}, program, self.folder)


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory, certificates):
    with PostgresServer(tmp_path_factory.mktemp("postgres"), certificates) as server:
        yield server


@pytest.fixture
def postgres(postgres_server, tmp_path):
    url = postgres_server.new_url()
    database = Database(url, psycopg.connect(url, autocommit=True), tmp_path)
    yield database
    database.connection.close()


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "my books?.db", 60, isolation_level=None)) as connection:
        yield Database("sqlite:///my books?.db", connection, tmp_path)


@pytest.fixture(params=["postgres", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)
