"""Faults in postline.toml are located, reported together, and never quote a value."""

from pathlib import Path

import pytest

from postline.adapters.contract import Halted, SettingsError, Unavailable
from postline.daemon.configuration import load
from postline.daemon.errors import UserError
from postline.daemon.program_files import SETTINGS_BYTES_MAX
from postline.daemon.settings_file import SettingsFile
from postline.views.faults import ProgramError
from tests.daemon.harness import SQL

REDIS = '[adapters.live]\ntype = "redis"\nurl = "redis://:hunter2@localhost"\n'


def faults(folder, settings, sql=SQL):
    (folder / "views.sql").write_text(sql)
    (folder / "postline.toml").write_text(settings)
    with pytest.raises(ProgramError) as caught:
        load(folder, {})
    assert "hunter2" not in str(caught.value)
    return [f"{Path(fault.file).name}:{fault.line}:{fault.column}: {fault.message}" for fault in caught.value.faults]


@pytest.mark.parametrize(
    ("settings", "place", "words"),
    [
        (REDIS + "outputs.balance = {}", "4:9", "Did you mean balances?"),
        (
            REDIS + 'prefix = """\noutputs.x = 1\n"""\n[adapters.live.outputs]\nbalances = {}\nx = {}',
            "9:1",
            "no stream",
        ),
        (REDIS + "outputs.balances = {}\r\nprefx = 'hunter2'\r\n", "5:1", "Did you mean prefix?"),
        ('\n[adapters.live]\ntype = "redis"', "2:11", "url is missing"),
        (REDIS.replace('"redis"', '"reddis"'), "2:1", "Did you mean redis?"),
        (REDIS.replace("localhost", "${HOST}"), "3:1", "HOST is not set"),
        (REDIS.replace("localhost", "${HOST:x}"), "3:1", "${NAME:-default}"),
        (REDIS.replace('host"', "host"), "3:34", "Illegal character"),
        (
            '[adapters.bus]\ntype = "kafka"\nbrokers = "localhost:9092"\noutputs.moves = {topic = "t"}',
            "4:9",
            "a view of it",
        ),
        ("[adapter.live]", "1:2", "Did you mean adapters?"),
        ("[adapters.live]", "1:11", "type is missing"),
        ("[[adapters]]", "1:3", "[adapters.NAME]"),
        pytest.param("a = " + "[" * 5000, "1:1", "nested too deeply", id="deep"),
    ],
)
def test_a_fault_is_located(tmp_path, settings, place, words):
    (fault,) = faults(tmp_path, settings)
    assert fault.startswith(f"postline.toml:{place}: ")
    assert words in fault


def test_faults_of_views_and_settings_come_together(tmp_path):
    found = faults(
        tmp_path, '[adapters.a]\ntype = "${A}"\n[adapters.b]\ntype = "x"', SQL.replace("SUM(amount", "SUM(amt", 1)
    )
    assert [fault.rsplit(":", 1)[0].split(":")[:2] for fault in found] == [
        ["views.sql", "5"],
        ["postline.toml", "2"],
        ["postline.toml", "4"],
    ]


def test_the_environment_fills_values_and_nothing_else():
    text = 'a = ["${SET}", "${EMPTY:-b:1}", "${UNSET:-}${EMPTY}", "$${SET} $5"]\n"${SET}" = 1 # ${UNSET}'
    file = SettingsFile(Path("postline.toml"), text, {"SET": '"\nb = "${EMPTY}', "EMPTY": ""})
    assert (file.content, file.faults) == ({"a": ['"\nb = "${EMPTY}', "b:1", "", "${SET} $5"], "${SET}": 1}, [])


def test_a_secret_is_read_from_a_file_and_then_concealed(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf s3 ${cret} \r\n")
    (tmp_path / "binary").write_bytes(b"\xff")
    text = 'a = "<${file:key}>"\nb = "${file:absent}"\nc = "${file:binary}"\nd = "${file:-x}"'
    file = SettingsFile(tmp_path / "postline.toml", text, {})
    assert (file.content["a"], file.content["d"]) == ("< s3 ${cret} >", "x")
    assert [(fault.line, fault.message) for fault in file.faults] == [
        (2, "b: The file absent cannot be read: No such file or directory."),
        (3, "c: The file binary cannot be read: it is not UTF-8 text of at most 64 KiB."),
    ]
    assert str(Unavailable("said  s3 ${cret} .")) == "said ***."


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('password = "${SECRET}"', "from-the-environment"),
        ('sasl.client_secret = "zq"', "zq"),
        ('headers.X-Api-Key = "k-123456789"', "k-123456789"),
        ('url = "mqtt://me:p%40ss/w@rd@host"', "p@ss/w@rd"),
        ("url = \"host=db password='two words' user=me\"", "two words"),
    ],
)
def test_no_message_of_an_adapter_shows_a_secret(setting, said):
    SettingsFile(Path("postline.toml"), setting, {"SECRET": "from-the-environment"})
    for kind in (SettingsError, Unavailable, Halted):
        assert str(kind(f"azqa refused '{said}'")) == "azqa refused '***'"


def test_unusable_folders_and_files_are_explained(tmp_path):
    with pytest.raises(UserError, match=r"no \*\.sql"):
        load(tmp_path, {})
    (tmp_path / "views.sql").write_bytes(b"\xff")
    with pytest.raises(UserError, match="not UTF-8"):
        load(tmp_path, {})
    (tmp_path / "views.sql").write_text(SQL)
    (tmp_path / "postline.toml").write_text("#" * (SETTINGS_BYTES_MAX + 1))
    with pytest.raises(UserError, match="64 KiB"):
        load(tmp_path, {})
