"""The `postline` command, run as a user would run it."""

import json
import re
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

POSTLINE = str(Path(sys.executable).with_name("postline"))


def postline(*words, **options):
    return subprocess.run([POSTLINE, *map(str, words)], capture_output=True, text=True, timeout=120, **options)


class Daemon:
    def __init__(self, program, *options, **settings):
        self._command = [POSTLINE, "run", str(program), "--listen", "127.0.0.1:0", *options]
        self._settings = settings
        self.log = program / "stderr.txt"

    def __enter__(self):
        return self.launch().await_ready()

    def launch(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=subprocess.PIPE, stderr=log, text=True, **self._settings
            )
        return self

    def await_ready(self):
        found = re.search(r"http://127.0.0.1:(\d+)", self.process.stdout.readline())
        assert found, self.log.read_text()
        self.url, self.port = found[0], int(found[1])
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self.process.stdout.close()
        assert "Traceback" not in self.log.read_text()

    def stop(self, how):
        self.process.send_signal(how)
        return self.process.wait(60)

    def request(self, path, body=None, headers=None, port=None):
        with closing(HTTPConnection("127.0.0.1", port or self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def post(self, name, *records):
        status, body = self.request(f"/v1/inputs/{name}", "\n".join(map(json.dumps, records)))
        assert status == 200, body
        return json.loads(body)

    def rows(self, path):
        status, body = self.request(path)
        assert status == 200, body
        return [json.loads(line) for line in body.splitlines()]
