"""The dashboard while its service requires a key, is down or does not respond."""

import os
import signal

import pytest

import cutline
from cutline.demo.service import find_free_port, run_cutline_service
from support.browser import PREFIX
from support.servers import FaultProxy, RedisServer, wait_until


@pytest.mark.slow
def test_it_asks_for_the_read_key_and_survives_a_restart_of_the_service(page):
    keys = {"CUTLINE_READ_KEY": "reader-0123456789", "CUTLINE_WRITE_KEY": "writer-0123456789"}
    port = find_free_port()
    with RedisServer() as server, cutline.connect(server.url, prefix=PREFIX) as db:
        with run_cutline_service(server.url, PREFIX, port=port, **keys) as service:
            page.open(service.url, player="ada")
            page.wait_for_texts("#status", "Locked")
            page.enter_text("#key", keys["CUTLINE_WRITE_KEY"])
            page.wait_for_texts("#refused", "The server refused that key.")
            page.enter_text("#key", keys["CUTLINE_READ_KEY"])
            page.wait_for_texts("#empty h2", "No boards yet")
            wait_until(lambda: f"create arena --prefix {PREFIX}" in page.find("#first-steps").text)
            db.create_board("dropped").submit("cy", 1)
            page.wait_for_texts("#top bdi", "cy")
            db.drop_board("dropped")
            page.wait_for_texts("#empty h2", "No boards yet")
            db.create_board("arena").submit("ada", 1)
            page.wait_for_texts("#top bdi", "ada")
            page.wait_for_texts("#name", "ada")
            assert "reader" not in page.driver.current_url
        page.wait_for_texts("#status", "Retrying")
        db.board("arena").submit("bo", 2)
        with run_cutline_service(server.url, PREFIX, port=port, **keys):
            page.wait_for_texts("#top bdi", "bo", "ada")
            page.wait_for_texts("#status", "Live")


@pytest.mark.slow
def test_a_paused_service_is_not_live_and_no_board_shows_anothers_figures(page, boards, default_url):
    boards.create_board("other")
    with run_cutline_service(default_url, PREFIX) as service:
        page.open(service.url, width=390, board="arena")
        page.wait_for_texts("#top bdi", "p4000")
        page.wait_for_texts("#status", "Live")
        os.killpg(service.process.pid, signal.SIGSTOP)
        try:
            page.find("#top tr:last-child button").send_keys("")
            page.wait_for_texts("#problem", "The server does not answer.")
            assert (
                page.get_texts("#status") == ["Retrying"]
                and 0 <= page.get_bounding_boxes("#problem")[0]["top"] < 100
            )
            page.select_option("#board", "other")
            assert page.get_texts("#top bdi, #chart text") == [] and page.get_texts("#players") == [""]
        finally:
            os.killpg(service.process.pid, signal.SIGCONT)
        page.wait_for_texts("#players", "0")
        page.wait_for_texts("#status", "Live")


@pytest.mark.slow
def test_a_stream_that_has_gone_silent_is_noticed_and_opened_again(page, service_url, boards, prefix):
    board = boards.create_board(prefix)
    board.submit("ada", 1)
    with FaultProxy(service_url) as proxy:
        page.open(proxy.url, board=prefix)
        page.wait_for_texts("#top bdi", "ada")
        proxy.mute_connections(after=b"/events")
        board.submit("bo", 2)
        page.wait_for_texts("#problem", "The stream of the top has gone silent.")
        page.wait_for_texts("#top bdi", "bo", "ada")
        page.wait_for_texts("#status", "Live")
