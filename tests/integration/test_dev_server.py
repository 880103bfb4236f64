"""A real agent starts Vite, the user publishes it, and Chromium shows the agent's next edit."""

import re
import shutil
import subprocess

from support.agents import get_ready, leave
from support.scene import wait_for
from support.servers import read_head

# `page` outlives a hot update, and no reload.
MAIN = """\
window.page ??= Math.random()
fetch(`http://localhost:%d/first/${window.page}`, {mode: "no-cors"})
import.meta.hot.accept()
"""
CHROMIUM = ("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-port=0")


def test_vite_is_published_while_live_and_reloads_hot(agents, scene, installed, serve, stack):
    def note(connection):
        seen.extend(re.findall(r"GET /(\w+)/(\S+)", read_head(connection).decode()))
        connection.sendall(b"HTTP/1.0 204 OK\r\n\r\n")

    seen = []
    scene.run("cp", "-a", installed / "js/node_modules", scene.project)
    scene.write(scene.project / "index.html", "<script type=module src=/main.js></script>")
    scene.write(scene.project / "main.js", MAIN % serve(note).port)
    with agents.terminal("claude") as terminal:
        get_ready(terminal, "claude")
        terminal.submit("RUN<<nohup node_modules/.bin/vite >/dev/null 2>&1 & echo WORD_$((1+1))>>")
        terminal.expect("SAW WORD_2 END")
        hint = wait_for(lambda: re.search(r"flar (allow --publish 5173)", scene.flar("ps").stdout))
        scene.flar(*hint[1].split())

        null = subprocess.DEVNULL
        own_processes = (
            shutil.which("bwrap"),
            "--dev-bind",
            "/",
            "/",
            "--unshare-pid",
            "--proc",
            "/proc",
            "--die-with-parent",
        )
        browser = subprocess.Popen(
            [*own_processes, *CHROMIUM, "http://localhost:5173/"],
            env=scene.env,
            stdout=null,
            stderr=null,
        )
        stack.enter_context(browser)
        stack.callback(browser.kill)
        ((_, page),) = wait_for(lambda: seen, 60)
        terminal.submit("RUN<<sed -i s/first/second/ main.js; echo WORD_$((1+2))>>")
        terminal.expect("WORD_3 END")
        wait_for(lambda: seen[1:])
        assert seen[:2] == [("first", page), ("second", page)]
        assert leave(terminal, "claude") == 0
        assert "could not reach" not in terminal.text
