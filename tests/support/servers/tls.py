"""A server whose port speaks only TLS."""

from urllib.parse import quote

from support.servers.single import HOST, RedisServer


class TlsServer(RedisServer):
    """`url` trusts the server's own authority, whose certificate is at `ca_path`."""

    def get_role_settings(self):
        import trustme

        authority = trustme.CA()
        self.ca_path = self.data_directory / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_path)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(
            self.data_directory / "server.pem"
        )
        self.url = f"rediss://{HOST}:{self.port}?ssl_ca_certs={quote(str(self.ca_path))}"
        return {
            "port": 0,
            "tls-port": self.port,
            "tls-cert-file": "server.pem",
            "tls-key-file": "server.pem",
            "tls-auth-clients": "no",
        }
