"""A rule as a procedure of the plan, and a plain function as a call from SQL."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from postline.views.faults import did_you_mean
from postline.views.plan import derived
from postline.views.plan.expressions import Call, Expression, Function
from postline.views.plan.procedures import Body, Delete, Exit, Parameter, Procedure, Put, Seek, Update, walk
from postline.views.plan.program import Element
from postline.views.plan.types import Kind
from postline.views.rules.arithmetic import as_decimal
from postline.views.rules.flow import Unreachable
from postline.views.rules.library import CURE, Library, RuleDefinition
from postline.views.rules.module import Module, Refused
from postline.views.rules.parameters import why_read_only
from postline.views.rules.statements import Translator
from postline.views.rules.values import CLASSES, NONE, Class, Fields, Named, Scalar, Value, describe, of_column
from postline.views.sql import operations
from postline.views.sql.catalog import Catalog
from postline.views.sql.conversions import NULL, UNKNOWN, settle, storable
from postline.views.sql.functions import SCALARS
from postline.views.sql.literals import Mistyped
from postline.views.sql.rules import Rules
from postline.views.sql.source import Abandoned, Name

_RESULTS = {*CLASSES.values(), Class.NUMBER} - {Class.LIST}
_IN_SQL = "SQL calls only compiled functions. For any Python, use a rule with compiled=False."


def add_rule(rule: RuleDefinition, catalog: Catalog, rules: Rules) -> None:
    try:
        procedure = _plan(rule, catalog)
        for target in procedure.targets:
            if complaint := rules.connect(procedure.source, target):
                raise rule.module.refusal(rule.on, complaint)
        rules.add_procedure(procedure)
    except Refused as refused:
        catalog.faults.record(refused.fault)


def _plan(rule: RuleDefinition, catalog: Catalog) -> Procedure:
    module, signature = rule.module, rule.node.args
    arguments = [*signature.posonlyargs, *signature.args]
    if not arguments or signature.vararg or signature.kwarg or signature.kwonlyargs or signature.defaults:
        raise module.refusal(rule.node, "A rule takes its record, and then windows and streams by their names alone.")
    source = _source(rule, catalog)
    elements = [_element(module, argument, argument.arg, catalog) for argument in arguments[1:]]
    parameters: list[Parameter] = []
    for argument, element in zip(arguments[1:], elements, strict=True):
        if any(element.name == each.element for each in parameters):
            raise module.refusal(argument, f"{element.name} is named twice. Keep one.")
        try:
            parameters.append(Parameter(element.name, _common(element, source)))
        except Mistyped as error:
            raise module.refusal(argument, str(error)) from None
        if not element.is_window and (why := why_read_only(element)):
            raise module.refusal(argument, f"{why} A rule names a stream only to post to it.")
        if not rule.is_compiled and any(column.type.kind is Kind.LIST for column in element.columns):
            raise module.refusal(
                argument, f"An exit cannot post a list to {element.name}. Post a record for each item."
            )
    if not rule.is_compiled:
        files = tuple((name, (each.path, each.text)) for name, each in rule.library.modules.items())
        opened = (
            replace(parameter, is_written=not why_read_only(element), is_scanned=element.is_window)
            for parameter, element in zip(parameters, elements, strict=True)
        )
        return Procedure(rule.node.name, source.name, tuple(opened), Exit(module.name, rule.digest, files))
    translator = Translator(rule.library, module)
    record = [of_column(translator.flow.slot(column.type, column.nullable)) for column in source.columns]
    shown = {column.name: value for column, value in zip(source.columns, record, strict=True) if not column.hidden}
    values: list[Value] = [Fields(str(rule.on.value), shown)]
    for parameter, element in zip(parameters, elements, strict=True):
        values.append(Named(element, {own: record[given] for own, given in parameter.common}))
    with suppress(Unreachable):
        translator.run(module, rule.node, {each.arg: value for each, value in zip(arguments, values, strict=True)})
    body = Body(rule.node.name, tuple(translator.flow.slots), translator.flow.statements)
    return Procedure(rule.node.name, source.name, tuple(_as_used(each, body) for each in parameters), body)


def _as_used(parameter: Parameter, body: Body) -> Parameter:
    for statement in walk(body.statements):
        match statement:
            case Put(name) | Update(name) | Delete(name) if name == parameter.element:
                parameter = replace(parameter, is_written=True)
            case Seek(name) if name == parameter.element:
                parameter = replace(parameter, is_scanned=True)
    return parameter


def _element(module: Module, node: ast.expr | ast.arg, name: str, catalog: Catalog) -> Element:
    if (element := catalog.elements.get(name.lower())) and not name.startswith("_"):
        if any(column.type == UNKNOWN for column in element.columns):
            raise Abandoned
        return element
    if name.lower() in catalog.spellings or name.lower() in catalog.doubtful or not catalog.is_complete:
        raise Abandoned
    hint = did_you_mean(name, catalog.spellings.values())
    raise module.refusal(node, f"There is no stream, window or view named {name}.{hint}")


def _source(rule: RuleDefinition, catalog: Catalog) -> Element:
    written = str(rule.on.value).strip()
    of_changes = re.fullmatch(r"changes\s*\(\s*(\w+)\s*\)", written, re.IGNORECASE)
    element = _element(rule.module, rule.on, of_changes[1] if of_changes else written, catalog)
    if element.is_window != bool(of_changes):
        kind, cure = ("window", f"changes({element.name})") if element.is_window else ("stream", element.name)
        raise rule.module.refusal(rule.on, f'{element.name} is a {kind}. Write on="{cure}".')
    if not of_changes:
        return element
    changes = derived.changes(catalog.name_part(rule.node.name), f"changes({element.name})", element)
    catalog.add(replace(changes, common_key=element.common_key))
    return catalog[changes.name]


def _common(element: Element, source: Element) -> tuple[tuple[int, int], ...]:
    own, given = ([each.columns[index] for index in each.common_key] for each in (element, source))
    if [column.type for column in own] == [column.type for column in given]:
        if element.is_window and not {*element.common_key} <= {*element.key}:
            raise Mistyped(f"A rule finds rows of {element.name} by its common_key, so that must be part of its key.")
        return tuple(zip(element.common_key, source.common_key, strict=True))
    if not own or not element.is_window:
        return ()
    names = ", ".join(f"{column.name} {column.type}" for column in own)
    raise Mistyped(
        f"{element.name} has the common key ({names}). Give {source.changes_of or source.name} "
        "a common_key of the same types, so that each record says whose rows the rule sees."
    )


def call_function(library: Library, name: Name, given: Sequence[Expression], catalog: Catalog, sql: str) -> Expression:
    """NULL is passed as None."""
    (module, function), *others = library.functions[name.text.upper()]
    if others or name.text.upper() in SCALARS:
        rival = f"{others[0][0].path} too" if others else "SQL itself"
        raise Mistyped(f"{name} is defined in {module.path}, and in {rival}. Give the function another name.")
    hints = [each.annotation for each in (*function.args.posonlyargs, *function.args.args)]
    arguments, translator = [settle(storable(each)) for each in given], Translator(library, module)
    values = []
    for place, argument in enumerate(arguments):
        hint = hints[place] if place < len(hints) else None
        if argument.type.kind is Kind.INTEGER and argument is not NULL and hint and "Decimal" in ast.unparse(hint):
            arguments[place] = as_decimal(argument).expression
        slot = translator.flow.slot(arguments[place].type, nullable=True)  # An outer join may yet make it so.
        values.append(NONE if argument is NULL else of_column(slot))
    if not arguments:  # Every call in the plan has one.
        arguments.append(operations.TRUE)
        translator.flow.slot(operations.TRUE.type, nullable=False)
    try:
        result = translator.call(module, function, values)
    except Refused as refused:
        catalog.faults.record(replace(refused.fault, message=refused.fault.message.removesuffix(CURE) + _IN_SQL))
        raise Abandoned from None
    except Unreachable:
        raise Mistyped(f"With these arguments, {function.name} can only reject the event.") from None
    if not isinstance(result, Scalar) or result.cls not in _RESULTS:
        raise Mistyped(f"{function.name} returns {describe(result)}, which no column can hold.")
    catalog.spend(translator.size, name.span)
    body = Body(function.name, tuple(translator.flow.slots), translator.flow.statements, result.expression)
    return Call(Function.PYTHON, tuple(arguments), result.expression.type, result.expression.nullable, sql, body)
