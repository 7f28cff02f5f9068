"""What can be known of an agent function before it is called.

A plain function may be an agent, if it returns a coroutine or an async generator as wrappers do. So it is taken for
synchronous only where its source shows that it returns neither. Its annotations may be a wrapped function's, or wrong.
"""

import ast
import builtins
import functools
import inspect
import linecache
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType

_Function = ast.FunctionDef | ast.Lambda
_LITERALS = (ast.Constant, ast.JoinedStr, ast.List, ast.Dict, ast.Set, ast.Tuple, ast.Compare, ast.ListComp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_DEEPEST = 8


def problem_with(agent: Callable[..., object]) -> str:
    """Why it could answer no question, or nothing if it might."""
    try:
        inspect.signature(agent, follow_wrapped=False).bind("question", "history")
    except TypeError as error:
        return f"an agent is called with two arguments, the question and the history ({error})"
    except ValueError:  # It is not written in Python.
        return ""
    if _is_synchronous(agent, 0):
        return "it is synchronous; write `async def`, and run what blocks with `await asyncio.to_thread(...)`"
    return ""


def is_async(agent: Callable[..., object]) -> bool:
    """Whether it, or the function that it says it wraps, is an `async def`."""
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (_function_of(agent), _function_of(inspect.unwrap(agent)))
    )


def _function_of(called: object) -> object:
    while isinstance(called, functools.partial):
        called = called.func
    if inspect.ismethod(called):
        return called.__func__
    return called if inspect.isroutine(called) or not callable(called) else type(called).__call__


def _is_synchronous(called: object, depth: int) -> bool:
    if isinstance(called, type):
        is_awaited = hasattr(called, "__await__") or hasattr(called, "__anext__")
        return not (is_awaited or isinstance(called.__new__, FunctionType))
    if not isinstance(function := _function_of(called), FunctionType):
        return False
    flags = function.__code__.co_flags
    if flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE):
        return False
    if flags & inspect.CO_GENERATOR:
        return True
    node = _source_of(function.__code__)
    return node is not None and _Body(function, node).returns_plain_values(depth)


def _source_of(code: CodeType) -> _Function | None:
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError):
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, _Function)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    return found[0] if len(found) == 1 else None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _own_nodes(child)


class _Body:
    """A function's source. A plain value is one that surely cannot be awaited."""

    def __init__(self, function: FunctionType, node: _Function) -> None:
        self._function = function
        self._node = node
        self._nodes = list(_own_nodes(node))

    def returns_plain_values(self, depth: int) -> bool:
        if isinstance(self._node, ast.Lambda):
            return self._is_plain(self._node.body, depth)
        returned = (each.value for each in self._nodes if isinstance(each, ast.Return) and each.value)
        return all(self._is_plain(value, depth) for value in returned)

    def _is_plain(self, value: ast.expr, depth: int) -> bool:
        if (depth := depth + 1) > _DEEPEST:
            return False
        match value:
            case ast.IfExp():
                return self._is_plain(value.body, depth) and self._is_plain(value.orelse, depth)
            case ast.BoolOp():
                return all(self._is_plain(each, depth) for each in value.values)
            case ast.Call(func=ast.Name(id=name)):
                return _is_synchronous(self._global(name), depth)
            case ast.Name(id=name):
                return (
                    all(self._is_plain(each, depth) for each in assigned)
                    if (assigned := self._assigned(name))
                    else False
                )
        return isinstance(value, _LITERALS) or self._is_text(value)

    def _is_text(self, value: ast.expr) -> bool:
        match value:
            case ast.Constant(value=str()) | ast.JoinedStr():
                return True
            case ast.Attribute(value=ast.Name(id=name), attr="text"):
                return name in (each.arg for each in self._node.args.args)
            case ast.Call(func=ast.Attribute(value=owner)) | ast.Subscript(value=owner):
                return self._is_text(owner)
            case ast.BinOp():
                return self._is_text(value.left) or self._is_text(value.right)
        return False

    def _global(self, name: str) -> object:
        code = self._function.__code__
        if name in (*code.co_varnames, *code.co_freevars, *code.co_cellvars):
            return None
        return self._function.__globals__.get(name, getattr(builtins, name, None))

    def _assigned(self, name: str) -> list[ast.expr]:
        """All that a local variable is given, or nothing if it also gets a value in some other way."""
        values = [
            each.value
            for each in self._nodes
            if isinstance(each, ast.Assign) and [getattr(target, "id", "") for target in each.targets] == [name]
        ]
        stores = sum(
            isinstance(each, ast.Name) and each.id == name and isinstance(each.ctx, ast.Store) for each in self._nodes
        )
        is_parameter = any(isinstance(each, ast.arg) and each.arg == name for each in self._nodes)
        is_local = name in self._function.__code__.co_varnames and not is_parameter
        return values if is_local and stores == len(values) else []
