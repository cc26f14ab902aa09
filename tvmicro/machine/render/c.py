"""Functions as C."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tvmicro.ctext import literal
from tvmicro.machine.expr import (
    ATOM,
    BITWISE,
    CHOICE,
    LOGIC,
    OPERATIONS,
    PRODUCT,
    RELATION,
    SHIFT,
    UNARY,
    Expr,
    External,
)
from tvmicro.machine.ir import (
    Assign,
    Block,
    Call,
    Declare,
    Function,
    If,
    Linkage,
    Loop,
    Opaque,
    Return,
    Switch,
    with_callees,
)
from tvmicro.machine.operands import Region
from tvmicro.machine.render.assembly import assembly_lines
from tvmicro.machine.verify import verify

_INDENT = "    "
_WIDTH = 116
_BESIDE_NAME = 68  # columns that a long name leaves for parameters
_CALLS = textwrap.TextWrapper(_WIDTH - 8, subsequent_indent=_INDENT, break_long_words=False, break_on_hyphens=False)
_COMPOUND = ("+", "-", "*", "&", "|", "^", "<<", ">>")
_STORAGE = {Linkage.PRIVATE: "static ", Linkage.APART: "NOINLINE static ", Linkage.PUBLIC: ""}


class Printer:
    """Of C. A dialect overrides the little that it spells otherwise."""

    def text(self, *functions: Function) -> str:
        """The functions, after all that they call."""
        return "\n".join(self.definition(f) for f in with_callees(*functions) if f.linkage is not Linkage.ELSEWHERE)

    def definition(self, function: Function) -> str:
        if function.fallback:
            first, second = map(self.definition, (replace(function, fallback=None), function.fallback.function))
            return f"#if {function.fallback.unless}\n{first}#else\n{second}#endif\n"
        unused = verify(function)
        listed = parameters(*(self._declaration(p) + (" UNUSED" if p in unused else "") for p in function.parameters))
        if function.isa:
            shown = (line if line.endswith(":") else f"  {line}" for line in assembly_lines(function))
            body = ["__asm__(", *_indented(f'"{line}\\n"' for line in shown)]
            body[-1] += ");"
        else:
            body = list(self.lines(function.body))
        comment = [f"/* {function.purpose} */"] if function.purpose else []
        if function.grid:
            comment.append(f"/* {function.grid.groups} groups of {function.grid.group} items */")
        head = f"{self._storage(function)}{_joined(function.returns, self._symbol(function))}({listed or 'void'})"
        return "".join(f"{line}\n" for line in [*comment, head, "{", *_indented(body), "}"])

    def _storage(self, function: Function) -> str:
        return "NAKED static " if function.isa else _STORAGE[function.linkage]

    def _symbol(self, function: Function) -> str:
        return function.name

    def _declaration(self, variable: Expr) -> str:
        return _joined(self._type(variable), str(variable.detail))

    def _type(self, node: Expr) -> str:
        return node.type

    def _array(self, variable: Expr) -> str:
        """What stands before its element type."""
        return "" if variable.region is Region.STACK else "static "

    def _call(self, function: Function, arguments: Sequence[Expr]) -> tuple[str, Iterable[str]]:
        return self._symbol(function), map(self.expression, arguments)

    def _callee(self, name: str) -> str:
        return name

    def _reinterpreted(self, node: Expr, operand: str) -> str:
        return f"((union {{ {node.operands[0].type} from; {node.type} to; }}){{{operand}}}).to"

    def lines(self, block: Block) -> Iterator[str]:
        for statement in block:
            match statement:
                case Declare() | Assign():
                    yield from f"{self._clause(statement)};".splitlines()
                case Return(value):
                    yield "return;" if value is None else f"return {self.expression(value)};"
                case Call(function, arguments):
                    name, texts = self._call(function, arguments)
                    listed = ", ".join(text.replace(" ", "\0") for text in texts)
                    for line in _CALLS.wrap(f"{name}({listed});"):
                        yield line.replace("\0", " ")
                case Switch(value, cases):
                    yield f"switch ({self.expression(value)}) {{"
                    for number, body in cases:
                        if len(lines := list(self.lines(body))) == 1 and isinstance(body[0], Call):
                            yield f"case {number}: {lines[0]} break;"
                        else:
                            yield from (f"case {number}: {{", *_indented([*lines, "break;"]), "}")
                    yield "}"
                case Opaque(text):
                    yield from text.splitlines()
                case Loop(body, Expr() as test, start=start, steps=steps):
                    head = (
                        self._clause(start) if start else "",
                        self.expression(test),
                        ", ".join(map(self._clause, steps)),
                    )
                    yield f"for ({'; '.join(head)}) {{" if start or steps else f"while ({head[1]}) {{"
                    yield from (*_indented(self.lines(body)), "}")
                case If(Expr() as test, _, then, otherwise):
                    yield from (f"if ({self.expression(test)}) {{", *_indented(self.lines(then)))
                    if otherwise:
                        yield from ("} else {", *_indented(self.lines(otherwise)))
                    yield "}"

    def _clause(self, statement: Declare | Assign) -> str:
        if isinstance(statement, Declare):
            variable, value, length = statement
            text = self._declaration(variable)
            if length:
                text = f"{self._array(variable)}{_joined(variable.type[:-1].rstrip(), str(variable.detail))}[{length}]"
            return text if value is None else f"{text} = {self.expression(value)}"
        target, value = statement
        if value.op in _COMPOUND and value.operands[0] == target:
            amount = value.operands[1]
            is_step = amount.number == 1 and value.op in "+-" and target.op == "name"
            return self.expression(target) + (value.op * 2 if is_step else f" {value.op}= {self.expression(amount)}")
        return f"{self.expression(target)} = {self.expression(value)}"

    def expression(self, node: Expr, loosest: int = CHOICE) -> str:
        """In parentheses if it binds more loosely than that."""
        template, binding = OPERATIONS[node.op]
        if isinstance(node.detail, External):
            text = f"{self._callee(node.detail.name)}({', '.join(map(self.expression, node.operands))})"
        elif not node.operands:
            text = node.detail if isinstance(node.detail, str) else _literal(node.detail, node.type)
            binding = UNARY if text[0] in "-(" else ATOM
        else:
            text = template.format(*map(self.expression, node.operands, _operand_bindings(node, binding)))
            if node.op == "cast":
                text = f"({self._type(node)}){text}"
            elif node.op == "reinterpret":
                text = self._reinterpreted(node, text)
        return text if binding <= loosest else f"({text})"


_C = Printer()
c_text, statement_lines, expression_text = _C.text, _C.lines, _C.expression


def parameters(*declarations: str) -> str:
    """Those that are not empty. A long list starts on a line of its own."""
    text = ", ".join(declaration.replace(" ", "~") for declaration in declarations if declaration)
    lines = [line.replace("~", " ") for line in textwrap.wrap(text, _WIDTH - len(_INDENT))]
    return "".join(f"\n{_INDENT}{line}" for line in lines) if len(text) > _BESIDE_NAME else "".join(lines)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line if line and not line.startswith("#") else line for line in lines)


def _joined(type: str, name: str) -> str:
    return f"{type}{'' if type.endswith('*') else ' '}{name}"


def _literal(value: float, type: str) -> str:
    if type == "uint32_t":
        return f"0x{value:08x}u"
    return f"({type}){literal(value)}" if type == "int64_t" else literal(value)


def _operand_bindings(node: Expr, binding: int) -> tuple[int, ...]:
    """Tighter than C needs where compilers warn of an operand without parentheses."""
    if binding == ATOM:
        return ATOM, CHOICE
    if binding in (UNARY, SHIFT, BITWISE):
        return UNARY, UNARY
    if binding == LOGIC and node.operands[0].op == node.op:
        return LOGIC, RELATION
    if binding in (LOGIC, CHOICE):
        return RELATION, RELATION, RELATION
    return (binding if binding <= PRODUCT + 1 else binding - 1), binding - 1
