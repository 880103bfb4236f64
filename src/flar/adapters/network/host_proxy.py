"""The proxy's address for a sandbox that has the host's network."""

import os
import socket

from flar.adapters.network.tuning import tune
from flar.domain.plan import Plan


class HostProxy:
    listener: socket.socket | None = None

    def bind(self, plan: Plan) -> Plan:
        """There the proxy takes any free port, so the plan learns it only now."""
        if plan.proxy_port != 0:
            return plan
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        tune(self.listener, is_local=True)
        return plan.with_proxy(self.listener.getsockname()[1], f"flar:{os.urandom(16).hex()}")
