"""What kind of code a node has for its body."""

import inspect
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

_WRAPPERS = ("_wrap_tool_call", "_awrap_tool_call")


def is_tool_node(body: Any) -> bool:
    """Whether all that it does is to call tools, which are steps of their own."""
    return any(kind.__name__ == "ToolNode" for kind in type(body).__mro__) and all(
        type(tool).run is BaseTool.run and type(tool).arun is BaseTool.arun
        for tool in body.tools_by_name.values()
    )


def is_subgraph(body: Any) -> bool:
    return isinstance(body, Pregel) and body.checkpointer is not False


def is_prebuilt(body: Any) -> bool:
    """Whether it is a prebuilt agent's model node, or a hook of LangChain's middleware."""
    function = getattr(body, "func", None) or getattr(body, "afunc", None)
    module = getattr(function, "__module__", None) or ""
    return not isinstance(body, BaseTool) and _is_shipped_agent_code(module)


def may_bring_tools(tool_node: Any) -> bool:
    """Whether it has middleware of the application's, which can answer for a tool that it lacks."""

    def is_own(wrapper: Any) -> bool:
        module = str(getattr(wrapper := inspect.unwrap(wrapper), "__module__", ""))
        if module == "langchain.agents.factory":
            # This chains two others.
            return any(is_own(cell.cell_contents) for cell in wrapper.__closure__ or ())
        return callable(wrapper) and not _is_shipped_agent_code(module)

    return any(is_own(getattr(tool_node, name, None)) for name in _WRAPPERS)


def _is_shipped_agent_code(module: str) -> bool:
    # The decorators in `types` wrap the application's own functions.
    is_shipped = module.startswith(("langchain.agents.", "deepagents.", "langgraph.prebuilt.chat_"))
    return is_shipped and module != "langchain.agents.middleware.types"
