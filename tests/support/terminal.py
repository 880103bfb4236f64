"""A real pseudo-terminal, with a screen that can be read."""

import os
import time
from contextlib import suppress

import pexpect
import pyte


class Screen(pyte.Screen):
    def __init__(self, columns, rows, child):
        super().__init__(columns, rows)
        self._child = child

    def write_process_input(self, data):
        self._child.send(data)

    def report_device_status(self, mode, private=False):
        if not private:
            super().report_device_status(mode)

    def select_graphic_rendition(self, *_, **__):
        pass


class Terminal:
    def __init__(self, scene, *command, cwd=None):
        cwd = cwd or scene.project
        env = {**scene.env, "PWD": str(cwd), "PS1": "PROMPT> "}
        self.child = pexpect.spawn(
            str(command[0]), [str(w) for w in command[1:]], cwd=cwd, env=env, dimensions=(50, 200)
        )
        self.child.delaybeforesend = None
        self._screen = Screen(200, 50, self.child)
        self._stream = pyte.ByteStream(self._screen)
        self.received = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def read(self, seconds=0.05):
        """False once the program has closed the terminal."""
        try:
            data = self.child.read_nonblocking(1 << 16, seconds)
            self.received += data
            self._stream.feed(data)
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            return False
        return True

    def expect(self, *choices, seconds=60):
        """Waits until the screen shows one of the texts, and returns it."""
        deadline = time.monotonic() + seconds
        while True:
            is_open, text = self.read(), self.text
            if found := next((choice for choice in choices if choice in text), None):
                return found
            assert is_open, f"ended before {choices}:\n{text}"
            assert time.monotonic() < deadline, f"no {choices} in:\n{text}"

    def settle(self, seconds=0.5):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.read():
            pass

    def press(self, keys):
        self.child.send(keys)

    def paste(self, data):
        """Reads meanwhile, since a program may not take more until its output has been read."""
        os.set_blocking(self.child.child_fd, False)
        while data:
            with suppress(BlockingIOError):
                data = data[os.write(self.child.child_fd, data[:4096]) :]
                continue
            self.read(0.001)
        os.set_blocking(self.child.child_fd, True)

    def resize(self, rows, columns):
        self._screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def submit(self, text):
        """Text UIs take a fast Enter for part of a paste."""
        self.press(text)
        self.expect(text[-12:])
        self.settle()
        self.press("\r")

    def wait(self, seconds=30):
        deadline = time.monotonic() + seconds
        while self.read() and self.child.isalive():
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
        self.child.wait()
        return self.child.exitstatus
