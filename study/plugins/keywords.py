"""Finds out what a user's function does with a key that would reach it through `**kwargs`."""

import ast
import inspect
import textwrap
from typing import Any


def wants(function: Any, key: str) -> bool | None:
    """True if it names the key, False if it would drop it, and None if it passes its `**kwargs` on to other code."""
    constructors = [vars(cls)["__init__"] for cls in getattr(function, "__mro__", ()) if "__init__" in vars(cls)]
    for each in constructors or [function]:
        if each is object.__init__ or getattr(each, "__module__", None) == "torch.nn.modules.module":
            return False
        parameters = inspect.signature(each).parameters
        if key in parameters:
            return True
        rest = next((name for name, one in parameters.items() if one.kind is one.VAR_KEYWORD), None)
        if rest is None:
            return False
        try:
            nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(each)))))
        except (OSError, TypeError, SyntaxError):
            return None
        if any(isinstance(node, ast.Constant) and node.value == key for node in nodes):  # as in kwargs.get("balance")
            return True
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == rest]
        calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".__init__"))
        to_its_base = [keyword.value for call in calls for keyword in call.keywords if keyword.arg is None]
        if not uses:
            return False
        if any(use not in to_its_base for use in uses):
            return None
    return False
