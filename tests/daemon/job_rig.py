"""Jobs in a real service, in the test's own process."""

import os
from contextlib import asynccontextmanager

from postline.daemon.configuration import Home, configured
from postline.daemon.jobs.reports import Status, each_report
from tests.daemon.harness import eventually, running

# No stream has a key, so nothing but the job keeps a record from posting twice.
SQL = """
CREATE STREAM moves (day DATE, account TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL);
CREATE STREAM transfers (account TEXT NOT NULL, notes STRUCT(note TEXT)[]);
CREATE WINDOW accounts (account TEXT PRIMARY KEY);
CREATE VIEW known AS SELECT t.account FROM transfers t JOIN accounts a ON a.account = t.account;
CREATE VIEW journal AS SELECT day, account, amount FROM moves;
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM moves GROUP BY account;
CREATE CHECK no_overdraft ON balances (balance >= 0);
"""
CREDIT = 'post = "moves", record = { account = "A", amount = "1.00" }'


def declared(folder, settings, environment=os.environ):
    return configured({"views.sql": SQL, "postline.toml": settings}, Home(folder, environment))


def steps(*lines, job="j", top=""):
    return f"[jobs.{job}]\nsettle_seconds = 0\n{top}\n[jobs.{job}.steps]\n" + "".join(f"{line}\n" for line in lines)


class Rig:
    def __init__(self, service):
        self.service, self.jobs = service, service.jobs

    @property
    def job(self):
        return self.jobs.keeper("j")

    async def run(self, job="j", **values):
        await self.jobs.keeper(job).start(values)
        return await self.ended(job)

    async def resume(self, number=None):
        await self.job.resume(number)
        return await self.ended(number=number)

    async def ended(self, job="j", number=None):
        await eventually(lambda: not self.jobs.keeper(job).is_running)
        return self.jobs.keeper(job).run(number).report

    def step(self, path, job="j"):
        return by_path(self.jobs.keeper(job).run(None).report)[path]

    def runs(self):
        return self.job.report().runs[::-1]

    async def after_runs(self, count):
        await eventually(lambda: len(self.runs()) >= count and self.runs()[-1].status is not Status.RUNNING)
        return self.runs()

    async def balances(self):
        _, rows = await self.service.loop.read(lambda books: books.engine.rows("balances"))
        return {row["account"]: str(row["balance"]) for row in rows.to_pylist()}


@asynccontextmanager
async def rigged(folder, settings, environment=os.environ, data="data", **options):
    configuration = declared(folder, settings, environment)
    async with running(folder / data, program=configuration.program, **options) as service:
        await service.jobs.use(configuration.jobs)
        yield Rig(service)


def by_path(report):
    return {step.path: step for step in each_report(report.steps)}


def statuses(report):
    return {path: step.status for path, step in by_path(report).items()}
