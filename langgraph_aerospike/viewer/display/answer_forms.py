"""The form for a question, and reading it back. All that it shows is sent, or it says why not."""

import json
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.presentation import plain, typed
from langgraph_aerospike.viewer.display import approvals
from langgraph_aerospike.viewer.links import Fields

_DECISIONS = ("reject", "respond", "approve")
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "above"),
    "exclusiveMaximum": (operator.lt, "below"),
}


class CallToDecide(NamedTuple):
    """A tool call that waits for approval."""

    call: dict[str, Any]
    allowed: list[str]
    tools: Sequence[BaseTool]
    """Those that have its name. Subagents can each have their own."""

    @property
    def choices(self) -> list[str]:
        """To approve edited arguments is to edit."""
        allowed = [*self.allowed, *["approve"] * ("edit" in self.allowed)]
        return [choice for choice in _DECISIONS if choice in allowed]

    @property
    def arguments(self) -> str:
        return json.dumps(plain(self.call["args"]), indent=2, ensure_ascii=False)

    def decision(self, choice: str, arguments: str, message: str) -> dict[str, Any]:
        name = self.call["name"]
        if choice not in self.choices:
            raise UsageError(f"Choose what to do with {name}: {', '.join(self.choices)}.")
        if choice != "approve":
            if choice == "respond" and not message:
                raise UsageError(f"Type what {name} is to return.")
            return {"type": choice, **({"message": message} if message else {})}
        if message:
            raise UsageError("An approval takes no message. Clear it, or reject the call.")
        try:
            edited = typed.from_json(arguments)
        except json.JSONDecodeError as error:
            raise UsageError(f"The arguments of {name} are not valid JSON: {error}.") from None
        if edited == plain(self.call["args"]) and "approve" in self.allowed:
            return {"type": "approve"}
        if "edit" not in self.allowed or not isinstance(edited, dict):
            raise UsageError(f"The arguments of {name} cannot be changed to that.")
        # A tool says when a value does not suit it, but would ignore a misspelt name.
        for key in edited.keys() - {*(self.call["args"] or ())}:
            if self.tools and not any(_takes(tool, key) for tool in self.tools):
                known = ", ".join(self.tools[0].args) or "nothing"
                raise UsageError(f"{name} takes no {key!r}. It takes {known}.")
        return {"type": "edit", "edited_action": {"name": name, "args": edited}}


def _takes(tool: BaseTool, key: str) -> bool:
    schema = tool.args_schema
    if isinstance(schema, dict):
        return key in schema.get("properties", [key]) or bool(schema.get("additionalProperties"))
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        aliases = [field.validation_alias for field in schema.model_fields.values()]
        return key in (*tool.args, *aliases) or schema.model_config.get("extra") == "allow"
    return key in tool.args


class AnswerField(NamedTuple):
    """One property of the answer that a `response_schema` describes, or the whole of it."""

    name: str
    schema: dict[str, Any]
    is_required: bool

    @property
    def options(self) -> list[Any]:
        return (
            [True, False] if self.schema.get("type") == "boolean" else self.schema.get("enum", [])
        )

    def read(self, text: str) -> Any:
        kind = self.schema.get("type")
        value = text if kind == "string" and not self.options else typed.json_or_text(text)
        is_number = type(value) is int or (type(value) is float and kind == "number")
        if (kind in ("integer", "number") and not is_number) or value not in (
            self.options or [value]
        ):
            raise UsageError(
                f"{self.name or 'The answer'} must be of the type {kind}, not {text!r}."
            )
        for keyword, (holds, wording) in _BOUNDS.items() if is_number else ():
            if keyword in self.schema and not holds(value, self.schema[keyword]):
                raise UsageError(
                    f"{self.name or 'The answer'} must be {wording} {self.schema[keyword]}."
                )
        return value


@dataclass(frozen=True)
class AnswerForm:
    """A decision for each call, a field for each property of a schema, or else one text box."""

    question: Any
    schema: dict[str, Any] | None
    tools: Mapping[str, Sequence[BaseTool]]
    """The graph's, by name, to check edited arguments against."""

    @property
    def calls(self) -> list[CallToDecide]:
        calls = approvals.requested_calls(self.question)
        found = [
            CallToDecide(
                call, self._allowed_for(n, call["name"]), self.tools.get(str(call["name"]), ())
            )
            for n, call in enumerate(calls)
        ]
        return found if all(call.choices for call in found) else []

    @property
    def fields(self) -> list[AnswerField]:
        schema = self.schema or {}
        if schema.get("type") in ("boolean", "integer", "number", "string"):
            return [AnswerField("", schema, is_required=True)]
        return [
            AnswerField(name, self._resolved(own), name in schema.get("required", ()))
            for name, own in schema.get("properties", {}).items()
        ]

    def read(self, form: Fields) -> Any:
        if not (self.calls or self.fields):
            return typed_answer(form["answer"])
        if form["answer"].strip():
            raise UsageError(
                "This question has a form, so the typed answer was not sent. Use the form."
            )
        return self._decisions(form) if self.calls else self._values(form)

    def _decisions(self, form: Fields) -> Any:
        decisions = [
            call.decision(
                form[f"choice{n}"] or form["choice"],
                form.get(f"arguments{n}", call.arguments),
                form[f"message{n}"].strip(),
            )
            for n, call in enumerate(self.calls)
        ]
        return decisions[0] if approvals.is_per_call(self.question) else {"decisions": decisions}

    def _values(self, form: Fields) -> Any:
        values = {}
        for number, field in enumerate(self.fields):
            if text := form[f"field{number}"].strip():
                values[field.name] = field.read(text)
            elif field.is_required:
                raise UsageError(f"Fill in {field.name or 'the answer'}.")
        return values.get("", values)

    def _allowed_for(self, number: int, name: str) -> list[str]:
        if approvals.is_per_call(self.question):
            parts = (
                self._resolved(one) for one in (self.schema or {}).get("oneOf", [self.schema or {}])
            )
            kinds = [part.get("properties", {}).get("type", {}).get("const") for part in parts]
            return [*filter(None, kinds)] or ["approve", "reject"]
        configs = approvals.dicts_in(self.question, "review_configs")
        named = [config for config in configs if config.get("action_name") == name]
        return [*(next(iter(named or configs[number:]), {}).get("allowed_decisions") or ())]

    def _resolved(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Follow a reference, and take an optional value for its own type."""
        kinds = [one for one in schema.get("anyOf", ()) if one.get("type") != "null"]
        schema = {**schema, **kinds[0]} if len(kinds) == 1 else schema
        name = str(schema.get("$ref")).rpartition("/")[2]
        return {**(self.schema or {}).get("$defs", {}).get(name, {}), **schema}


def typed_answer(text: str) -> Any:
    if not (text := text.strip()):
        raise UsageError("Type an answer.")
    value = typed.json_or_text(text)
    # As text, each of these would count for a yes in `if answer:`.
    if value == text and (text[0] in "{[\u201c" or text.lower() in ("false", "true", "none")):
        raise UsageError(
            "That looks like JSON, but is not. Correct it or, to send it as text, put it in "
            "straight double quotes."
        )
    return value
