"""A program as a cluster runs it: for each shard its phase, and the adapters narrowed to its inputs and outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.settings import within
from postline.adapters.shares import Divisible, Share
from postline.daemon.adapter_types import builder
from postline.daemon.cluster.settings import FORMAT_SHARD, ClusterSettings, read_cluster
from postline.daemon.settings_file import SettingsFile
from postline.views.faults import ProgramError
from postline.views.plan.program import Program
from postline.views.split import Split, split

Table = Mapping[str, object]
_SIDES = ("inputs", "outputs")


@dataclass(frozen=True)
class Layout:
    settings: ClusterSettings
    program: Program
    split: Split | None  # None if there is one shard, which runs the whole program.
    tables: Mapping[str, Table]  # Of the adapters, which are known to fit the whole program.
    files: Mapping[str, str]  # All that it was made from.
    folder: Path

    def program_of(self, shard: str) -> Program:
        if self.split is None:
            return self.program
        return self.split.format if shard == FORMAT_SHARD else self.split.extract

    def is_sharded(self, name: str) -> bool:
        """Whether its rows are spread over the shards. If not, the head has them all."""
        return self.split is not None and self.program[name].name in self.split.sharded

    def holders_of(self, name: str) -> list[str]:
        return self.settings.shards[:-1] if self.is_sharded(name) else [self.settings.head]

    def adapters_of(self, shard: str) -> dict[str, Adapter]:
        """New ones. Raises SettingsError, with a path from the section of adapters."""
        adapters = {}
        for name, table in self.tables.items():
            own = self._narrowed(table, shard) if self.split else dict(table)
            if not self.split or any(own.get(key) for key in (*_SIDES, "dead_letters")):
                with within(name):
                    adapters[name] = builder(str(own.pop("type")))(name, own, self.program_of(shard), self.folder)
                    if self.split:
                        _divide(adapters[name], self._share(self.split, shard))
        return adapters

    def _narrowed(self, table: Table, shard: str) -> dict[str, object]:
        is_own: dict[str, Callable[[str], bool]] = {
            "inputs": lambda name: shard != FORMAT_SHARD or not self.is_sharded(name),
            "outputs": lambda name: (shard == FORMAT_SHARD) != self.is_sharded(name),
        }
        return dict(table) | {
            side: {name: each for name, each in listed.items() if is_own[side](name)}
            for side in _SIDES
            if isinstance(listed := table.get(side), Mapping)
        }

    def _share(self, phases: Split, shard: str) -> Share:
        settings, number = self.settings, None if shard == FORMAT_SHARD else int(shard)
        return Share(f"cluster {settings.group}", shard, number, settings.count, phases.keys, phases.key_of)


def read_layout(
    file: SettingsFile, program: Program, tables: Mapping[str, Table], files: Mapping[str, str], folder: Path
) -> Layout | None:
    """Its faults are added to the file's."""
    if any(keys[0] == "cluster" for keys in file.unresolved):
        return None
    if "log" in file.content:
        file.fault(("log",), "A cluster keeps the whole of its log, in Kafka. Remove this section.")
    section = "cluster"
    try:
        settings = read_cluster(file.content[section], folder)
        layout = Layout(settings, program, split(program) if settings.is_split else None, tables, files, folder)
        section = "adapters"
        for shard in (settings.shards[0], settings.head):
            layout.adapters_of(shard)
    except SettingsError as error:
        file.fault((section, *error.path), str(error))
    except ProgramError as error:
        file.faults += error.faults
        file.fault((section, "shards"), "This program cannot be split. With one shard it still has a standby.")
    else:
        return layout
    return None


def _divide(adapter: Adapter, share: Share) -> None:
    if isinstance(adapter.source, Divisible):
        adapter.source.narrow(share)
    elif adapter.source:
        raise SettingsError(
            "Only Kafka can feed several shards. Bring these records into a topic, post them over HTTP, or load them "
            "in a job. With shards = 1 every adapter works.",
            "inputs",
        )
    if isinstance(adapter.sink, Divisible):
        adapter.sink.narrow(share)
    elif adapter.sink and share.number is not None:
        name = adapter.sink.outputs[0]
        message = f"Each shard has some of {name}, and only Kafka and Redis can take it from several at once."
        raise SettingsError(f"{message} Publish it there, or set shards = 1.", "outputs", name)
