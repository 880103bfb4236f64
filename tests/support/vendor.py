"""The vendors' token and model hosts, over TLS. A refresh token works once; reuse ends the login."""

import base64
import gzip
import json
import threading
import time
import uuid
from urllib.parse import parse_qsl

from support.company import CompanyProxy, private_authority
from support.model import Handler, Model, decide

HOSTS = (
    *("platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com"),
    *("api.openai.com", "api.github.com", "api.githubcopilot.com", "api.deepseek.com"),
    *("api.individual.githubcopilot.com", "dashscope.aliyuncs.com", "provider.example.com"),
    *("mcp.example.com", "login.example.com"),
)
MCP, ISSUER = "https://mcp.example.com/mcp", "https://login.example.com"
# Every real value that a test makes up has this in it.
REAL = "real-value"
FIRST = f"{REAL}-refresh-first"
CODEX = 'model = "test-model"\nanalytics.enabled = false\nfeatures.plugins = false\nfeatures.enable_request_compression = false\n'
COPILOT_MODEL = {
    "id": "gpt-4.1", "name": "m", "vendor": "v", "model_picker_enabled": True, "policy": {"state": "enabled"},
    "supported_endpoints": ["/chat/completions"], "version": "gpt-4.1",
    "capabilities": {
        "type": "chat", "family": "gpt-4.1", "supports": {"tool_calls": True, "streaming": True},
        "limits": {"max_context_window_tokens": 128000, "max_prompt_tokens": 128000, "max_output_tokens": 4096},
    },
}  # fmt: skip
DOCUMENTS = {
    "/accounts/check": {"accounts": [{"id": "1", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]},
    "/whoami": {"email": "me@example.org", "chatgpt_user_id": "u", "chatgpt_account_id": "1", "chatgpt_plan_type": "plus", "chatgpt_account_is_fedramp": False},
    "/copilot_internal/user": {"login": "me", "copilot_plan": "individual", "chat_enabled": True, "is_mcp_enabled": True, "cli_enabled": True, "endpoints": {"api": "https://api.individual.githubcopilot.com"}},
    "/models": {"data": [COPILOT_MODEL], "models": []},
}  # fmt: skip


def jwt(**claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{payload}.{REAL}-signature"


def text_events(request):
    """The Responses API as OpenCode needs it."""
    tool, text = decide(request)
    item = {"type": "message", "role": "assistant", "id": "m"}
    deltas = [{"type": "response.output_text.delta", "item_id": "m", "delta": text}]
    if tool:
        item = {"type": "function_call", "id": "f", "call_id": "c", "name": tool, "arguments": text}
        deltas = []
    usage = {"input_tokens": 1, "output_tokens": 1}
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": {**item, "status": "completed"}},
        {"type": "response.completed", "response": {"id": "r", "usage": usage}},
    ]  # fmt: skip


class VendorHandler(Handler):
    @property
    def key(self):
        return (self.headers["Authorization"] or self.headers["X-Api-Key"] or "").split(" ")[-1]

    def end_headers(self):
        # A careless server, so that an agent's memory would have the key if flar let it through.
        self.send_header("X-Your-Key", self.key)
        if self.path == "/mcp" and self.key not in self.server.access_tokens:
            where = "https://mcp.example.com/.well-known/oauth-protected-resource/mcp"
            self.send_header("WWW-Authenticate", f'Bearer resource_metadata="{where}"')
        super().end_headers()

    def do_GET(self):
        path = self.path.partition("?")[0]
        document = next((v for end, v in DOCUMENTS.items() if path.endswith(end)), None)
        if path == "/.well-known/oauth-protected-resource/mcp":
            self.send(200, json.dumps({"resource": MCP, "authorization_servers": [ISSUER]}))
        elif path.startswith("/.well-known/oauth-auth") and self.headers["Host"] in ISSUER:
            ends = {f"{name}_endpoint": f"{ISSUER}/{name}" for name in ("authorization", "token")}
            self.send(
                200, json.dumps({"issuer": ISSUER, "response_types_supported": ["code"], **ends})
            )
        elif document and self.key in self.server.access_tokens:
            self.send(200, json.dumps(document))
        else:
            super().do_GET()

    def do_POST(self):
        vendor, raw = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path.endswith("/token"):
            text = raw.decode()
            status, answer = vendor.refresh(
                json.loads(text) if text[0] == "{" else dict(parse_qsl(text))
            )
            return self.send_gzipped(status, json.dumps(answer))
        if self.key not in vendor.access_tokens:
            return self.send(401)
        vendor.on_request(raw)
        if self.path == "/mcp":
            return self.answer_mcp(json.loads(raw))
        if self.headers["originator"] == "opencode":
            stream = "".join(f"data: {json.dumps(e)}\n\n" for e in text_events(json.loads(raw)))
            return self.send(200, stream, "text/event-stream")
        return self.answer(raw)

    def send_gzipped(self, status, text):
        """Unless the client has asked for something else, which HTTP allows."""
        if (
            "gzip" not in self.headers.get("Accept-Encoding", "gzip")
            and not self.server.always_gzips
        ):
            return self.send(status, text)
        self.server.headers_seen.append(f"{self.requestline}\n{self.headers}")
        body = gzip.compress(text.encode())
        self.send_response(status)
        for name, value in (
            ("Type", "application/json"),
            ("Encoding", "gzip"),
            ("Length", len(body)),
        ):
            self.send_header(f"Content-{name}", value)
        self.end_headers()
        return self.wfile.write(body)

    def answer_mcp(self, call):
        self.server.mcp_calls.append(call.get("method"))
        info = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "m", "version": "1"}}  # fmt: skip
        info = {"tools": []} if call.get("method") == "tools/list" else info
        self.send(
            200 if "id" in call else 202,
            json.dumps({"jsonrpc": "2.0", "id": call.get("id"), "result": info}),
        )


class Vendor(Model):
    def __init__(self, tls, address="127.0.0.1"):
        super().__init__(address, tls, VendorHandler)
        self.current, self.spent, self.access_tokens, self.requests = FIRST, [], set(), []
        self.before_answer, self.error, self._lock = lambda: None, None, threading.Lock()
        self.on_request, self.mcp_calls = lambda body: None, []
        self.revokes, self.always_gzips, self.scope = True, False, None

    def refresh(self, request):
        self.requests.append(request)
        given = request.get("refresh_token")
        with self._lock:
            if given in self.spent and self.revokes:
                self.current = None
            if self.error or given != self.current:
                text = f"{given} {given[::-1]} is not valid"
                return self.error or 400, {"error": "invalid_grant", "error_description": text}
            self.spent.append(given)
            self.current = f"{REAL}-refresh-{uuid.uuid4().hex}"
            self.access_tokens.add(access := jwt(exp=int(time.time()) + 3600, id=uuid.uuid4().hex))
            tokens = {"access_token": access, "refresh_token": self.current, "id_token": jwt()}
        self.before_answer()
        return 200, {
            **tokens,
            "expires_in": 3600,
            "token_type": "Bearer",
            "scope": self.scope or request.get("scope", ""),
            "was": given,
            "unknown_token": f"{REAL}-unknown",
        }


def behind_a_proxy(scene, stack, make=Vendor, hosts=HOSTS):
    """A server for the hosts, which only the company's proxy in the scene's variables reaches."""
    made = stack.enter_context(make(private_authority(scene, *hosts)))
    routes = {f"{host}:443": ("127.0.0.1", made.port) for host in hosts}
    authority = str(scene.home / "company/ca.pem")
    scene.env |= {
        "HTTPS_PROXY": stack.enter_context(CompanyProxy(routes)).url,
        "SSL_CERT_FILE": authority,
        "NODE_EXTRA_CA_CERTS": authority,
    }
    return made
