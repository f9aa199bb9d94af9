"""A pseudo-terminal with a program in its foreground, as a user has."""

import fcntl
import os
import select
import struct
import subprocess
import termios

from support.jobs import wait_for


class Terminal:
    def __init__(self, argv, env, columns=100):
        self.master, slave = os.openpty()
        self.resize(columns)
        self.seen = ""
        self.process = subprocess.Popen(
            list(map(str, argv)),
            env={**env, "TERM": "xterm"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)

    def resize(self, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self):
        """Takes in what is waiting. False once the terminal has no other user."""
        try:
            while select.select([self.master], [], [], 0)[0]:
                self.seen += os.read(self.master, 65536).decode(errors="replace")
        except OSError:
            return False
        return True

    def expect(self, text, times=1):
        def arrived():
            still_open = self.read()
            assert still_open or self.seen.count(text) >= times, self.seen
            return self.seen.count(text) >= times

        wait_for(arrived, repr(text))

    def finish(self):
        wait_for(lambda: not self.read(), "the terminal to close")
        os.close(self.master)
        return self.process.wait()
