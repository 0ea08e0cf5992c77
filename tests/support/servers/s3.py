"""moto's S3 server on a loopback port."""

import os
import uuid

import boto3
from moto.server import ThreadedMotoServer

from support.servers.single import HOST, ClosingContext


class S3Server(ClosingContext):
    """`patch` is a `pytest.MonkeyPatch`. It leaves boto3 no other address, credentials or settings."""

    def __init__(self, patch):
        for name in [name for name in os.environ if name.upper().startswith("AWS_")]:
            patch.delenv(name)
        self._server = ThreadedMotoServer(HOST, 0, verbose=False)
        self._server.start()
        settings = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self._server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "*",
            "NO_PROXY": "*",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        self.client = boto3.Session().client("s3")

    def create_bucket(self):
        name = f"b{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=name)
        return name

    def close(self):
        self._server.stop()
