"""CardDemo's daily transactions through `postline batch`, from its EBCDIC file and from its ASCII file."""

import json

import pytest

from tests.adapters.test_mainframe import DATA, needs_data
from tests.daemon.process import postline

VIEWS = """
CREATE STREAM daily (dalytran_id TEXT PRIMARY KEY, amount DECIMAL(11, 2) NOT NULL);
CREATE VIEW control AS
SELECT COUNT(*) AS records, SUM(amount) AS total, SUM(CASE WHEN amount < 0 THEN 1 ELSE 0 END) AS negative FROM daily;
"""
SETTINGS = """
[adapters.host]
type = "files"

[adapters.host.inputs.daily]
watch = "incoming"
copybook = "{}"
encoding = "{}"
columns.amount = "DALYTRAN-AMT"
"""


@needs_data
@pytest.mark.parametrize(("file", "encoding"), [("ebcdic/DALYTRAN.PS", "cp037"), ("ascii/dailytran.txt", "ascii")])
def test_carddemo_gives_its_known_total(tmp_path, file, encoding):
    (tmp_path / "views.sql").write_text(VIEWS)
    (tmp_path / "postline.toml").write_text(SETTINGS.format(DATA / "carddemo/layouts/CVTRA06Y.cpy", encoding))
    run = postline(
        "batch", tmp_path, f"daily={DATA / 'carddemo' / file}", "--out", tmp_path / "out", "--format", "jsonl"
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "items ignored: DALYTRAN-TYPE-CD" in run.stdout
    control = json.loads((tmp_path / "out/control.jsonl").read_text())
    assert control == {"records": 300, "total": "104801.54", "negative": 50}
