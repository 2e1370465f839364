"""A Kerberos realm on loopback, from Debian's krb5-kdc and krb5-admin-server."""

import os
import subprocess

from tests.servers.server import Server, free_ports

SETTINGS = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
[realms]
{realm} = {{
    kdc = 127.0.0.1:{port}
    kdc_listen = 127.0.0.1:{port}
    kdc_tcp_listen = 127.0.0.1:{port}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
}}
[logging]
kdc = STDERR
"""


class KerberosServer(Server):
    ready_message = "commencing operation"

    def __init__(self, folder, realm):
        super().__init__(folder)
        self.settings = self.folder / "krb5.conf"
        self.settings.write_text(SETTINGS.format(realm=realm, port=free_ports(1)[0], folder=self.folder))
        path = f"PATH={os.environ['PATH']}:/usr/sbin"
        self._prefix = ["env", path, f"KRB5_CONFIG={self.settings}", f"KRB5_KDC_PROFILE={self.settings}"]
        self._run("kdb5_util", "create", "-s", "-P", "throwaway")

    def add(self, principal, keytab):
        self._run("kadmin.local", "add_principal", "-randkey", principal)
        self._run("kadmin.local", "ktadd", "-k", keytab, principal)

    def command(self):
        return [*self._prefix, "krb5kdc", "-n"]

    def _run(self, *words):
        subprocess.run([*self._prefix, *words], check=True, capture_output=True)
