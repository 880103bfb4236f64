"""The vendors' token and model hosts, over TLS. A refresh token works once; reuse ends the login."""

import base64
import json
import threading
import time
import uuid
from urllib.parse import parse_qsl

from support.model import Handler, Model

HOSTS = (
    *("platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com"),
    *("chat.qwen.ai", "portal.qwen.ai"),
)
FIRST = "single-use-first"


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"


class VendorHandler(Handler):
    def do_GET(self):
        if "accounts/check" not in self.path:
            return super().do_GET()
        routing = {
            "workspace_backend_origin": "https://chatgpt.com",
            "account_routing_override": "NO_CONSTRAINT",
        }
        return self.send(200, json.dumps({"accounts": [{"id": "1", **routing}]}))

    def do_POST(self):
        vendor = self.server
        if self.path.endswith("/token"):
            raw = self.rfile.read(int(self.headers["Content-Length"])).decode()
            status, answer = vendor.refresh(
                json.loads(raw) if raw[0] == "{" else dict(parse_qsl(raw))
            )
            self.send(status, json.dumps(answer))
        elif str(self.headers["Authorization"]).removeprefix("Bearer ") in vendor.access_tokens:
            super().do_POST()
        else:
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            self.send(401)


class Vendor(Model):
    def __init__(self, tls, address="127.0.0.1"):
        super().__init__(address, tls, VendorHandler)
        self.current, self.spent, self.access_tokens, self.requests = FIRST, [], set(), []
        self.before_answer, self.error, self._lock = lambda: None, None, threading.Lock()
        self.revokes = True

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
            self.current = f"single-use-{uuid.uuid4().hex}"
            self.access_tokens.add(access := jwt(exp=int(time.time()) + 3600, id=uuid.uuid4().hex))
            tokens = {"access_token": access, "refresh_token": self.current, "id_token": jwt()}
        self.before_answer()
        return 200, {
            **tokens,
            "expires_in": 3600,
            "token_type": "Bearer",
            "scope": request.get("scope", ""),
            "was": given,
        }
