"""How large an expression is, as the back end will stage it: a shared part counts each time that it is used."""

from postline.views.plan.expressions import Call, Expression
from postline.views.sql.limits import EXPRESSION_DEPTH_MAX, EXPRESSION_SIZE_MAX
from postline.views.sql.source import Refusal, Span

TOO_DEEP = f"This expression is over {EXPRESSION_DEPTH_MAX} operations deep. Compute a part in a LOCAL VIEW."
_TOO_LARGE = (
    f"This expression has over {EXPRESSION_SIZE_MAX:,} values and operations, counting those that aliases, IN, "
    "BETWEEN, NULLIF and CASE repeat. Compute a part in a LOCAL VIEW, or keep a long list in a WINDOW."
)


class Sizes:
    def __init__(self) -> None:
        self._measures: dict[int, tuple[Call, int, int]] = {}  # By identity, and so it keeps each call alive.

    def measure(self, value: Expression) -> tuple[int, int]:
        """Size and depth as a tree, found without walking a shared part twice."""
        if not isinstance(value, Call):
            return 1, 1
        if id(value) not in self._measures:
            sizes, depths = zip(*map(self.measure, value.arguments), strict=True)
            self._measures[id(value)] = (value, 1 + sum(sizes), 1 + max(depths))
        return self._measures[id(value)][1:]

    def check(self, value: Expression, span: Span) -> None:
        size, depth = self.measure(value)
        if size > EXPRESSION_SIZE_MAX or depth > EXPRESSION_DEPTH_MAX:
            raise Refusal(span, _TOO_LARGE if size > EXPRESSION_SIZE_MAX else TOO_DEEP)
