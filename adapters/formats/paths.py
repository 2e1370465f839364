"""Where in a record each slot's field is, after the setting `columns`.

A path is names with dots between them, in any letter case. Since a name may hold a dot too, `a.b` is either the field
of that name or the field `b` of `a`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from postline.adapters.formats.fields import slot_names
from postline.views.plan.program import Element

NO_COLUMNS: Mapping[str, str] = {}


def slot_paths(element: Element, columns: Mapping[str, str]) -> list[str]:
    mapped = {name.lower(): path for name, path in columns.items()}
    return [mapped.get(name.lower(), name) for name in slot_names(element)]


@dataclass
class Level:
    """What is wanted of one object, by names in lower case."""

    slots: dict[str, list[int]] = field(default_factory=dict)
    inner: dict[str, "Level"] = field(default_factory=dict)

    @staticmethod
    def of(element: Element, columns: Mapping[str, str]) -> "Level":
        top = Level()
        for slot, path in enumerate(slot_paths(element, columns)):
            level, rest = top, path.lower()
            while True:
                level.slots.setdefault(rest, []).append(slot)
                name, dot, rest = rest.partition(".")
                if not dot:
                    break
                level = level.inner.setdefault(name, Level())
        return top

    def wants(self, name: str) -> bool:
        return name.lower() in self.slots or name.lower() in self.inner

    def walk(self) -> Iterator["Level"]:
        yield self
        for level in self.inner.values():
            yield from level.walk()
