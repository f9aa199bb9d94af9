"""Tells statements that only define names from those that may act on the process."""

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
#: Of strings, paths and properties.
_PURE_METHODS = {"absolute", "as_posix", "lower", "resolve", "setter", "split", "strip", "upper"}
_ACTIONS = (ast.AugAssign, ast.Import, ast.ImportFrom, ast.Raise, ast.While, ast.With)


def dotted(node: ast.AST, aliases: Mapping[str, str]) -> str:
    """The full name that an expression such as `osp.join` stands for; empty for any other."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value, aliases)) and f"{owner}.{node.attr}"
    return aliases.get(node.id, node.id) if isinstance(node, ast.Name) else ""


def evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """The node and all below it, but for the bodies of functions."""
    yield node
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and not (is_function and field == "body"):
                yield from evaluated(child)


def is_inert(node: ast.AST, aliases: Mapping[str, str]) -> bool:
    def is_pure(function: ast.AST) -> bool:
        name = dotted(function, aliases)
        return (
            name in _PURE_FUNCTIONS
            or name.startswith("os.path.")
            or name.partition(".")[0] in _PURE_PACKAGES
            or (isinstance(function, ast.Attribute) and function.attr in _PURE_METHODS)
        )

    def acts(part: ast.AST) -> bool:
        if isinstance(part, ast.Attribute | ast.Subscript):
            return not isinstance(part.ctx, ast.Load)
        if isinstance(part, ast.FunctionDef) and part.name == "__init_subclass__":
            return True  # It makes later definitions act, as a metaclass does.
        if isinstance(part, ast.keyword) and part.arg == "metaclass":
            return not is_pure(part.value)
        called = [part.func] if isinstance(part, ast.Call) else getattr(part, "decorator_list", [])
        # A decorator with arguments is a call, and is judged as one.
        return isinstance(part, _ACTIONS) or not all(
            is_pure(each) for each in called if not isinstance(each, ast.Call)
        )

    return not any(map(acts, evaluated(node)))


def edits_search_path(statement: ast.stmt, aliases: Mapping[str, str]) -> bool:
    """Whether it changes sys.path, and nothing else."""
    match statement:
        case ast.Expr(
            ast.Call(ast.Attribute(target, "insert" | "append" | "extend"), [*values], [])
        ):
            pass
        case ast.Assign([ast.Subscript(target) | target], value) | ast.AugAssign(target, _, value):
            values = [value]
        case _:
            return False
    return dotted(target, aliases) == "sys.path" and all(is_inert(v, aliases) for v in values)
