"""The S3 store, against moto's server."""

import os
import random

import pytest

from cutline import Unavailable
from cutline.formats.archives.stores import open_store
from support.servers.s3 import S3Server


@pytest.fixture
def s3(monkeypatch):
    with S3Server(monkeypatch) as server:
        yield server


@pytest.mark.parametrize("key_prefix", ["", "/cold/", "/a b/é%20#[1]*", "/a//b"])
def test_files_round_trip_under_any_prefix(s3, tmp_path, key_prefix):
    store, source = open_store(f"s3://{s3.create_bucket()}{key_prefix}"), tmp_path / "source"
    assert (store.list_directories(), list(store.list_files())) == ([], [])
    source.write_bytes(b"content")
    for name in ("top", "x/one", "x/y/two"):
        store.put(name, source)
    assert (store.list_directories(), list(store.list_files())) == (["x"], ["top", "x/one", "x/y/two"])
    store.delete("x/one")
    assert not store.get("x/one", tmp_path / "copy")
    assert store.get("x/y/two", tmp_path / "copy") and (tmp_path / "copy").read_bytes() == b"content"


def test_a_multipart_upload_round_trips(s3, tmp_path):
    store, content = open_store(f"s3://{s3.create_bucket()}"), random.Random(1).randbytes(17 * 2**20)
    (tmp_path / "source").write_bytes(content)
    store.put("large", tmp_path / "source")
    assert store.get("large", tmp_path / "copy") and (tmp_path / "copy").read_bytes() == content


def test_a_missing_bucket_is_not_reported_as_a_missing_file(s3, tmp_path):
    store = open_store("s3://absent/cold")
    for call in (store.list_directories, store.list_files, lambda: store.get("name", tmp_path / "copy")):
        with pytest.raises(Unavailable, match="NoSuchBucket"):
            call()


def test_credentials_come_from_a_profile_and_their_absence_is_named(s3, tmp_path, monkeypatch):
    location = f"s3://{s3.create_bucket()}"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(Unavailable, match="Unable to locate credentials"):
        open_store(location).list_files()
    (tmp_path / "config").write_text(
        "[profile cold]\naws_access_key_id = dummy\naws_secret_access_key = dummy-secret\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", os.fspath(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "cold")
    assert list(open_store(location).list_files()) == []
