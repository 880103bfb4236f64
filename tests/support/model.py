"""A model on loopback that speaks enough of three APIs to drive the real agents.

To a prompt that holds `RUN<<command>>` it answers with one shell call. To anything else it answers
`SAW` and every `WORD_...` in the request, which shows what history the agent loaded.
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SHELL_ARGUMENTS = {
    "Bash": lambda command: {"command": command},
    "bash": lambda command: {"command": command, "description": "test"},
    "run_shell_command": lambda command: {"command": command},
    "exec_command": lambda command: {"cmd": command},
}


def texts(node):
    if isinstance(node, dict):
        node = list(node.values())
    if isinstance(node, list):
        return [text for child in node for text in texts(child)]
    return [node] if isinstance(node, str) else []


def decide(request):
    """A tool's name and its arguments as JSON, or None and a text."""
    tools = {tool.get("function", tool).get("name"): tool for tool in request.get("tools") or []}
    shell = next((name for name in SHELL_ARGUMENTS if name in tools), None)
    for turn in reversed(request.get("messages") or request.get("input") or []):
        words = texts(turn)
        if {"assistant", "tool", "tool_result", "function_call_output"} & set(words):
            break
        if shell and (commands := re.findall(r"RUN<<(.*?)>>", "\n".join(words), re.S)):
            arguments = SHELL_ARGUMENTS[shell](commands[-1])
            schema = json.dumps(tools[shell])
            return shell, json.dumps({k: v for k, v in arguments.items() if f'"{k}": {{' in schema})
    seen = sorted(set(re.findall(r"WORD_[A-Z0-9]+", "\n".join(texts(request)))))
    return None, " ".join(["SAW", *seen, "END"])


def messages(tool, text, id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": id, "type": "message", "role": "assistant", "model": "m", "content": []}
    block = {"type": "tool_use", "id": id, "name": tool, "input": {}}
    delta = {"type": "input_json_delta", "partial_json": text}
    if not tool:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    stop = {"stop_reason": "tool_use" if tool else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(tool, text, id):
    item = {"type": "function_call", "call_id": id, "name": tool, "arguments": text}
    if not tool:
        content = [{"type": "output_text", "text": text}]
        item = {"type": "message", "role": "assistant", "id": f"msg_{id}", "content": content}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id}},
    ]


def completion(tool, text, id, key):
    call = {"index": 0, "id": id, "type": "function", "function": {"name": tool, "arguments": text}}
    message = {"role": "assistant", **({"tool_calls": [call]} if tool else {"content": text})}
    choice = {"index": 0, key: message, "finish_reason": "tool_calls" if tool else "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return {"id": id, "created": 0, "model": "m", "choices": [choice], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def send(self, status, body="{}", kind="application/json"):
        self.server.headers_seen.append(f"{self.requestline}\n{self.headers}")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body.encode())

    def do_GET(self):
        self.send(426 if self.headers["Upgrade"] else 404)

    do_HEAD = do_GET

    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"] or 0)))

    def answer(self, raw):
        endpoint, id = self.path.partition("?")[0].rpartition("/")[2], uuid.uuid4().hex
        if endpoint in ("messages", "responses", "completions"):
            self.server.bodies_seen.append(json.loads(raw))
        if endpoint in ("messages", "responses"):
            events = {"messages": messages, "responses": responses}[endpoint]
            stream = events(*decide(json.loads(raw)), id)
            text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in stream)
            self.send(200, text, "text/event-stream")
        elif endpoint == "completions" and json.loads(raw).get("stream"):
            chunk = json.dumps(completion(*decide(json.loads(raw)), id, "delta"))
            self.send(200, f"data: {chunk}\n\ndata: [DONE]\n\n", "text/event-stream")
        elif endpoint == "completions":
            self.send(200, json.dumps(completion(*decide(json.loads(raw)), id, "message")))
        else:
            self.send(404)


class Model(ThreadingHTTPServer):
    def __init__(self, address="127.0.0.1", tls=None, handler=Handler):
        super().__init__((address, 0), handler)
        if tls:
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.headers_seen, self.bodies_seen = [], []
        self.port = self.server_address[1]
        self.url = f"http://{address}:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
