"""Decides from its syntax whether a statement only defines names, or may have side effects."""

import ast
from collections.abc import Iterator, Mapping

_PURE_PACKAGES = ("abc", "collections", "dataclasses", "enum", "functools", "math", "typing")
_PURE_FUNCTIONS = {
    *("bool", "dict", "float", "frozenset", "int", "len", "list", "max", "min", "object", "range"),
    *("set", "sorted", "str", "tuple", "classmethod", "property", "staticmethod"),
    *("os.environ.get", "os.getcwd", "os.getenv", "os.getpid", "os.getppid", "pathlib.Path"),
    *("time.monotonic", "time.perf_counter", "time.time"),
    *("contextlib.contextmanager", "logging.getLogger", "re.compile"),
}
# Methods of strings, paths and properties that have no side effects.
_PURE_METHODS = {"absolute", "as_posix", "lower", "resolve", "setter", "split", "strip", "upper"}
_NODES_WITH_SIDE_EFFECTS = (
    ast.AugAssign,
    ast.Import,
    ast.ImportFrom,
    ast.Raise,
    ast.While,
    ast.With,
)


def dotted_name(node: ast.AST, aliases: Mapping[str, str]) -> str:
    """Returns the full name behind an expression, such as "os.path.join" for `osp.join`.

    `aliases` maps imported names to full names. The result is empty if the expression is not a
    name.
    """
    if isinstance(node, ast.Attribute):
        return (owner := dotted_name(node.value, aliases)) and f"{owner}.{node.attr}"
    return aliases.get(node.id, node.id) if isinstance(node, ast.Name) else ""


def evaluated_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the node and its descendants, except for function bodies, which run only later."""
    yield node
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and not (is_function and field == "body"):
                yield from evaluated_nodes(child)


def is_free_of_side_effects(node: ast.AST, aliases: Mapping[str, str]) -> bool:
    """True if running the node can only compute values and bind names."""

    def is_pure(function: ast.AST) -> bool:
        name = dotted_name(function, aliases)
        return (
            name in _PURE_FUNCTIONS
            or name.startswith("os.path.")
            or name.partition(".")[0] in _PURE_PACKAGES
            or (isinstance(function, ast.Attribute) and function.attr in _PURE_METHODS)
        )

    def has_side_effect(part: ast.AST) -> bool:
        if isinstance(part, ast.Attribute | ast.Subscript):
            return not isinstance(part.ctx, ast.Load)
        if isinstance(part, ast.FunctionDef) and part.name == "__init_subclass__":
            return True  # Like a metaclass, it runs code whenever a subclass is defined.
        if isinstance(part, ast.keyword) and part.arg == "metaclass":
            return not is_pure(part.value)
        called = [part.func] if isinstance(part, ast.Call) else getattr(part, "decorator_list", [])
        # A decorator with arguments is skipped here: it is a Call node, and is checked as such.
        return isinstance(part, _NODES_WITH_SIDE_EFFECTS) or not all(
            is_pure(each) for each in called if not isinstance(each, ast.Call)
        )

    return not any(map(has_side_effect, evaluated_nodes(node)))


def edits_search_path(statement: ast.stmt, aliases: Mapping[str, str]) -> bool:
    """True if the statement changes sys.path and has no other side effect."""
    match statement:
        case ast.Expr(
            ast.Call(ast.Attribute(target, "insert" | "append" | "extend"), [*values], [])
        ):
            pass
        case ast.Assign([ast.Subscript(target) | target], value) | ast.AugAssign(target, _, value):
            values = [value]
        case _:
            return False
    return dotted_name(target, aliases) == "sys.path" and all(
        is_free_of_side_effects(v, aliases) for v in values
    )
