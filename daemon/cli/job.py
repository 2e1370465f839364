"""`postline job`: list a running service's jobs, and start, read, cancel, settle or resume their runs."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from postline.daemon.cli import remote
from postline.daemon.cli.tables import printable, table
from postline.daemon.client import Client, Unreachable
from postline.daemon.client.jobs import Jobs
from postline.daemon.errors import UserError
from postline.daemon.jobs.reports import JobReport, RunReport, RunSummary, Status, StepReport, each_report

_USAGES = {
    "list": "[JOB]",
    "run": "JOB [--set NAME=VALUE] [--no-wait]",
    "show": "JOB [--run N]",
    "log": "JOB STEP [--run N]",
    "cancel": "JOB [--run N]",
    "settle": "JOB STEP --as completed|rerun [--set NAME=VALUE] [--run N]",
    "resume": "JOB [--run N] [--no-wait]",
}
_EXITS = {Status.COMPLETED: 0, Status.RUNNING: 0, Status.COMPLETED_WITH_ERRORS: 3}
_EXIT_UNFINISHED = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "\n       ".join(f"postline job {action} {usage}" for action, usage in _USAGES.items())
    parser.epilog = "run and resume exit with 0 if the run completes, 3 if it does so with errors, and otherwise 4."
    parser.add_argument("action", choices=_USAGES, metavar="ACTION", help=", ".join(_USAGES))
    parser.add_argument("job", nargs="?", metavar="JOB", help="a job in postline.toml")
    parser.add_argument("step", nargs="?", metavar="STEP", help="a step, with dots after those that hold it")
    parser.add_argument("--run", type=int, metavar="N", help="which run (default: the last)")
    meaning = "a value for the run, such as date=2026-03-31, or one that a settled step gives"
    parser.add_argument("--set", action="append", type=remote.pair, metavar="NAME=VALUE", help=meaning)
    parser.add_argument("--no-wait", action="store_true", default=None, help="return once the run is under way")
    meaning = "whether the step's work is done, or is to be done when the run is resumed"
    parser.add_argument("--as", dest="verdict", choices=("completed", "rerun"), help=meaning)
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    jobs, job, number, values = Client(arguments.url).jobs, arguments.job, arguments.run, dict(arguments.set or ())
    match arguments.action:
        case "list" if job:
            one = jobs.one(job)
            _print(arguments, one, _runs(one))
        case "list":
            every = jobs.all()
            _print(arguments, {"jobs": every}, _jobs(every))
        case "log":
            log = jobs.log(job, arguments.step, number := jobs.report(job, number).run)
            lines = ["\t".join(map(printable, line.split("\t"))) for line in log.splitlines()]
            _print(arguments, {"job": job, "run": number, "step": arguments.step, "log": log}, lines)
        case "show":
            _show(arguments, jobs.report(job, number))
        case "cancel":
            _show(arguments, jobs.cancel(job, number))
        case "settle":
            _show(arguments, jobs.settle(job, arguments.step, arguments.verdict, number, values))
        case _:
            report = jobs.start(job, values) if arguments.action == "run" else jobs.resume(job, number)
            _show(arguments, report := report if arguments.no_wait else _awaited(jobs, report))
            return _EXITS.get(report.status, _EXIT_UNFINISHED)
    return 0


def _check_usage(arguments: argparse.Namespace) -> None:
    words = (usage := _USAGES[arguments.action]).split()
    given = {"JOB": "job", "STEP": "step", "--run": "run", "--set": "set", "--no-wait": "no_wait", "--as": "verdict"}
    for word, name in given.items():
        is_given = getattr(arguments, name) is not None
        if word not in usage if is_given else word in words:
            raise UserError(f"Write: postline job {arguments.action} {usage}")
    if any(text != text.encode(errors="replace").decode() for pair in arguments.set or () for text in pair):
        raise UserError("A value must be UTF-8 text.")


def _awaited(jobs: Jobs, started: RunReport) -> RunReport:
    """A terminal is told of each step as it changes."""
    report, told = started, set[tuple[str, Status]]()
    advice = f"`postline job show {report.job} --run {report.run}` shows how it stands."
    try:
        for report in jobs.follow(started):
            for step in each_report(report.steps) if sys.stderr.isatty() else ():
                if (step.path, step.status) not in told and (step.held_by or step.status is not Status.WAITING):
                    told.add((step.path, step.status))
                    print(printable(f"{step.path}: {_words(step.status)} {_detail(step)}"), file=sys.stderr)
    except KeyboardInterrupt:
        print(f"\npostline: The run goes on. {advice}", file=sys.stderr)
        raise
    except Unreachable as error:
        raise UserError(f"{error}\nThe run resumes when the service does. {advice}") from None
    return report


def _print(arguments: argparse.Namespace, content: object, lines: Sequence[str]) -> None:
    for line in [msgspec.json.encode(content).decode()] if arguments.json else lines:
        print(line)


def _show(arguments: argparse.Namespace, report: RunReport) -> None:
    values = ", ".join(f"{name}={value}" for name, value in report.values.items() if name not in ("job", "run"))
    by = {"schedule": "its schedule", "file": "a file", "operator": "an operator"}[report.trigger]
    lines = [
        f"{report.job}, run {report.run}: {_words(report.status)}",
        printable(f"Started by {by} at {_time(report.started_at)}, with {values}."),
    ]
    lines += ["", table([*_rows(report.steps, "")])] if report.steps else []
    errors = [printable(f"{step.path}: {error}") for step in each_report(report.steps) for error in step.errors]
    lines += ["", *errors] if errors else []
    causes = tuple(f": {step.errors[0]}" for step in each_report(report.steps) if step.errors)
    lines += ["", printable(report.problem)] if report.problem and not report.problem.endswith(causes) else []
    _print(arguments, report, [*lines, *_advice(report)])


def _rows(steps: Sequence[StepReport], indent: str) -> Iterator[dict[str, str]]:
    for step in steps:
        started = _time(step.started_at)[11:]
        row = {"step": indent + step.name, "status": _words(step.status), "started": started, "took": _took(step)}
        yield row | {"detail": _detail(step)}
        yield from _rows(step.steps, f"{indent}  ")


def _detail(step: StepReport) -> str:
    details = [step.held_by and f"held by {step.held_by}", step.summary]
    details += [f"{name}={value}" for name, value in step.values.items()]
    return "; ".join(filter(None, [*details, f"{step.attempts} attempts" * (step.attempts > 1 and not step.steps)]))


def _advice(report: RunReport) -> Iterator[str]:
    if report.status in (Status.RUNNING, Status.COMPLETED, Status.MISSED):
        return
    for step in (step for step in each_report(report.steps) if not step.steps and step.status is not Status.COMPLETED):
        words = f"{report.job} {step.path} --run {report.run}"
        if step.has_log:
            yield f"Its log: postline job log {words}"
        if step.status in (Status.UNKNOWN, Status.COMPLETED_WITH_ERRORS):
            yield f"To settle it: postline job settle {words} --as completed{'|rerun' * (step.kind == 'run')}"
    if report.status is not Status.COMPLETED_WITH_ERRORS:
        yield f"To go on: postline job resume {report.job} --run {report.run}"


def _jobs(jobs: Sequence[JobReport]) -> list[str]:
    rows = [
        {
            "job": job.name,
            "starts": f"{job.schedule} ({job.timezone})" if job.schedule else job.on_file or "by hand",
            "next": _time(job.next_start),
            "last run": f"{job.runs[0].run}: {_words(job.runs[0].status)}" if job.runs else "",
            "started": _time(job.runs[0].started_at) if job.runs else "",
        }
        for job in jobs
    ]
    problems = [printable(f"{job.name}: {job.problem}") for job in jobs if job.problem]
    return [table(rows), *problems] if rows else ["No jobs. Declare one in postline.toml, as [jobs.NAME]."]


def _runs(job: JobReport) -> list[str]:
    rows = [
        {"run": each.run, "status": _words(each.status), "date": each.values["date"], "by": each.trigger}
        | {"started": _time(each.started_at), "took": _took(each), "problem": each.problem or ""}
        for each in job.runs
    ]
    return [*_jobs([job]), "", table(rows)] if rows else _jobs([job])


def _words(status: Status) -> str:
    return status.replace("_", " ")


def _time(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}" if time else ""


def _took(work: StepReport | RunSummary) -> str:
    is_over = work.status not in (Status.WAITING, Status.RUNNING)
    end = work.ended_at if is_over and work.ended_at else datetime.now(UTC)
    return f"{(end - work.started_at).total_seconds():,.1f} s" if work.started_at else ""
