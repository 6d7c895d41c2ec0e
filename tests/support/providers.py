"""A stub on loopback that answers as three providers do, so that their own packages build messages.

Each answer thinks, cites a source, ends a sentence in a block of its own, and calls a tool.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

THOUGHT, SOURCE, ARGUMENTS = "The policy allows it.", "https://shop.example/policy", {"amount": 40}
PIECES = ["Refunds take ", "five days", "."]
TOKENS = {"input": 120, "output": 30}
_USAGE = {"input_tokens": 120, "output_tokens": 30, "total_tokens": 150}


def _anthropic(is_streamed):
    cited = {"type": "web_search_result_location", "url": SOURCE, "title": "Policy"}
    cited |= {"cited_text": "5 days", "encrypted_index": "x"}
    page = {"type": "web_search_result", "url": SOURCE, "title": "Policy", "encrypted_content": "x"}
    blocks = [
        {"type": "thinking", "thinking": THOUGHT, "signature": "x"},
        {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"query": "time"}},
        {"type": "web_search_tool_result", "tool_use_id": "srv", "content": [page]},
        *({"type": "text", "text": piece} for piece in PIECES),
        {"type": "tool_use", "id": "call", "name": "pay", "input": ARGUMENTS},
    ]
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": _USAGE}
    if not is_streamed:
        blocks[4]["citations"] = [cited]
        return {**message, "content": blocks, "stop_reason": "tool_use"}
    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        kind, deltas = block["type"], []
        if kind in ("text", "thinking"):
            deltas, block = [{"type": f"{kind}_delta", kind: block[kind]}], {**block, kind: ""}
        elif "input" in block:
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            block = {**block, "input": {}}
        deltas += [{"type": "citations_delta", "citation": cited}] * (index == 4)
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            *({"type": "content_block_delta", "index": index, "delta": one} for one in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    end = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": _USAGE}
    return [*events, end, {"type": "message_stop"}]


def _completions(is_streamed):
    function = {"name": "pay", "arguments": json.dumps(ARGUMENTS)}
    call = {"id": "call", "type": "function", "function": function, "index": 0}
    usage = {"prompt_tokens": 120, "completion_tokens": 30, "total_tokens": 150}
    about = {"id": "m", "created": 1, "model": "m"}
    if not is_streamed:
        message = {"role": "assistant", "content": "".join(PIECES), "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        return {**about, "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant"}, *({"content": p} for p in PIECES), {"tool_calls": [call]}]
    chunks = [{**about, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return [*chunks, {**about, "choices": [], "usage": usage}]


def _responses(is_streamed):
    cited = {"type": "url_citation", "url": SOURCE, "title": "Policy"}
    cited |= {"start_index": 13, "end_index": 22}
    summary = {"type": "summary_text", "text": THOUGHT}
    text = {"type": "output_text", "text": "".join(PIECES), "annotations": [cited]}
    thought = {"type": "reasoning", "id": "rs", "summary": [summary]}
    said = {"type": "message", "id": "msg", "role": "assistant", "content": [text]}
    call = {"type": "function_call", "id": "fc", "call_id": "call", "name": "pay"}
    call["arguments"] = json.dumps(ARGUMENTS)
    response = {"id": "resp_1", "created_at": 1, "model": "m", "object": "response"}
    response |= {"output": [thought, said, call], "usage": _USAGE}
    if not is_streamed:
        return response

    def event(kind, index, **fields):
        place = {"output_index": index, "content_index": 0, "summary_index": 0}
        item_id = response["output"][index]["id"]
        return {"type": f"response.{kind}", "item_id": item_id, **place, **fields}

    return [
        event("created", 0, response={**response, "output": []}),
        event("output_item.added", 0, item={**thought, "summary": []}),
        event("reasoning_summary_part.added", 0, part={**summary, "text": ""}),
        event("reasoning_summary_text.delta", 0, delta=THOUGHT),
        event("output_item.added", 1, item={**said, "content": []}),
        *(event("output_text.delta", 1, delta=piece) for piece in PIECES),
        event("output_text.annotation.added", 1, annotation=cited, annotation_index=0),
        event("output_item.added", 2, item={**call, "arguments": ""}),
        event("function_call_arguments.delta", 2, delta=call["arguments"]),
        event("completed", 0, response=response),
    ]


def _google(is_streamed):
    parts = [
        {"text": THOUGHT, "thought": True},
        *({"text": piece} for piece in PIECES),
        {"functionCall": {"name": "pay", "args": ARGUMENTS}},
    ]
    support = {"segment": {"startIndex": 13, "endIndex": 22, "text": "five days"}}
    grounding = {
        "groundingChunks": [{"web": {"uri": SOURCE, "title": "Policy"}}],
        "groundingSupports": [{**support, "groundingChunkIndices": [0]}],
    }
    usage = {"promptTokenCount": 120, "candidatesTokenCount": 30, "totalTokenCount": 150}

    def answer(parts, is_last=True):
        end = {"finishReason": "STOP", "groundingMetadata": grounding} if is_last else {}
        candidate = {"content": {"role": "model", "parts": parts}, **end}
        return {"candidates": [candidate], **({"usageMetadata": usage} if is_last else {})}

    return [answer([p], p is parts[-1]) for p in parts] if is_streamed else answer(parts)


class _Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_streamed = asked.get("stream") or "streamGenerate" in self.path
        routes = {"messages": _anthropic, "completions": _completions, "responses": _responses}
        answer = routes.get(self.path.split("/")[-1].split("?")[0], _google)(is_streamed)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if is_streamed else "application/json")
        self.end_headers()
        for event in answer if is_streamed else ():
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if not is_streamed:
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def provider_stub():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def model_of(provider, url):
    given = {"model": "m", "api_key": "none", "base_url": url, "max_retries": 0}
    if provider == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(**given)
    if provider == "google":
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(**given)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(**given, use_responses_api=provider == "responses", stream_usage=True)
