"""nginx as a reverse proxy on a loopback port."""

import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from cutline.demo.service import find_free_port
from support.servers.single import HOST, ClosingContext, wait_until

NGINX_BINARY = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


class Nginx(ClosingContext):
    """One `location` with `proxy_pass upstream_url` and any further `directives`."""

    def __init__(self, upstream_url, directives=""):
        self._directory, self._port = tempfile.TemporaryDirectory(prefix="cutline-nginx-"), find_free_port()
        self.url = f"http://{HOST}:{self._port}"
        temp_paths = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        Path(self._directory.name, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {temp_paths}
                server {{
                    listen {HOST}:{self._port};
                    location / {{ proxy_pass {upstream_url}; {directives} }}
                }}
            }}
        """)
        command = [NGINX_BINARY, "-p", self._directory.name, "-c", "nginx.conf", "-e", "stderr"]
        self._process = subprocess.Popen(command)
        try:
            wait_until(self._is_listening, "nginx")
        except BaseException:
            self.close()
            raise

    def _is_listening(self):
        assert self._process.poll() is None, f"nginx exited with status {self._process.returncode}"
        with socket.socket() as client:
            return client.connect_ex((HOST, self._port)) == 0

    def close(self):
        self._process.kill()
        self._process.wait()
        self._directory.cleanup()
