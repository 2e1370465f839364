"""One Mosquitto, and a client of it. It has the broker's own defaults, so a restart finds it empty."""

import getpass
import queue
import shutil
import subprocess
from contextlib import contextmanager

from paho.mqtt import client as paho

from tests.servers.server import Server, free_ports


class MosquittoServer(Server):
    ready_message = " running"

    def __init__(self, folder, *lines, login=None, certificates=None):
        """`lines` go in its configuration. With a `login` or `certificates`, `guarded_port` demands them."""
        super().__init__(folder)
        self.port, self.guarded_port = free_ports(2)
        self.url = f"mqtt://127.0.0.1:{self.port}"
        lines = [f"user {getpass.getuser()}", "per_listener_settings true", "set_tcp_nodelay true", *lines]
        lines += [f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        if login:
            subprocess.run(["mosquitto_passwd", "-b", "-c", self.folder / "passwords", *login], check=True)
            (self.folder / "acl").write_text(f"user {login[0]}\ntopic readwrite open/#\n")
            lines += [f"listener {self.guarded_port} 127.0.0.1", "allow_anonymous false"]
            lines += [f"password_file {self.folder / 'passwords'}", f"acl_file {self.folder / 'acl'}"]
        if certificates:
            lines += [f"cafile {certificates.ca}", f"certfile {certificates.certificate}"]
            lines += [f"keyfile {certificates.key}", "require_certificate true"]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")

    def command(self):
        return [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", self.folder / "mosquitto.conf"]

    @contextmanager
    def client(self):
        client = Client(self.port)
        try:
            yield client
        finally:
            client.close()


class Client:
    def __init__(self, port):
        self._heard = queue.SimpleQueue()
        self._paho = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._paho.on_message = lambda _, __, message: self._heard.put(message)
        self._paho.on_subscribe = self._paho.on_unsubscribe = lambda *_: self._heard.put(None)
        self._paho.connect("127.0.0.1", port)
        self._paho.loop_start()

    def publish(self, topic, *payloads, retain=False):
        """Return once the broker has them."""
        for sent in [self._paho.publish(topic, payload, 1, retain) for payload in payloads]:
            sent.wait_for_publish(60)
            assert sent.is_published()

    def subscribe(self, topic):
        self._paho.subscribe(topic, 1)
        assert self.next() is None

    def next(self):
        return self._heard.get(timeout=60)

    def retained(self, topic):
        self._paho.subscribe(topic, 0)
        assert self.next() is None
        self._paho.unsubscribe(topic)
        return {message.topic: message.payload for message in iter(self.next, None) if message.retain}

    def close(self):
        self._paho.disconnect()
        self._paho.loop_stop()
