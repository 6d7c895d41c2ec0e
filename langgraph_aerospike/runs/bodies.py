"""What kind of code a node has for its body."""

from typing import Any

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel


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
    # The decorators in `types` wrap the application's own functions.
    return (
        not isinstance(body, BaseTool)
        and module.startswith(("langchain.agents.", "deepagents.", "langgraph.prebuilt.chat_"))
        and module != "langchain.agents.middleware.types"
    )
