"""The retry rules, with scripted replies and a simulated clock."""

from itertools import chain, repeat

import pytest
from redis import exceptions as errors

import cutline
from cutline.storage.scripts import LuaScript
from cutline.transport.effects import Exchange, NodeRequest, Sleep, build_command
from cutline.transport.executor import CallExecutor
from cutline.transport.nodes import NodeRouter
from cutline.transport.settings import ConnectionSettings

#: Substitutes for replies: the connection is refused, or the command is sent and gets no reply.
REFUSED, SILENCE = object(), object()


class ScriptedDriver:
    """A fake driver. Each attempt consumes the next list of replies."""

    def __init__(self, attempts, reached=True, **options):
        self.now, self.sent, self.pauses, self.attempts = 0.0, [], [], iter(attempts)
        self.settings = ConnectionSettings.parse({"timeout": 5, **options})
        nodes = NodeRouter("redis://127.0.0.1:1", asynchronous=False, replicas=False, attempt_timeout_s=1)
        self.executor = CallExecutor(nodes, self.settings, clock=lambda: self.now)
        self.executor.has_connected = reached

    def run(self, op):
        try:
            while True:
                match op.send(None):
                    case Sleep(seconds):
                        self.now += seconds
                        self.pauses.append(seconds)
                    case Exchange([request], timeout_s):
                        self.answer_request(request, timeout_s)
                    case NodeRequest() as request:
                        self.answer_request(request, self.settings.attempt_timeout_s)
        except StopIteration as stop:
            return stop.value

    def answer_request(self, request, timeout_s):
        replies = next(self.attempts)
        self.sent.append(request.data)
        request.sent = replies is not REFUSED
        if replies is REFUSED:
            request.failure = errors.ConnectionError("refused")
        elif replies is SILENCE:
            self.now += timeout_s
            request.failure = errors.TimeoutError("no reply")
        else:
            request.replies += replies
            request.succeeded = not any(isinstance(reply, Exception) for reply in replies)

    def execute_command(self, writes=False):
        return self.run(self.executor.execute(build_command(0, "ECHO", "x", writes=writes)))


@pytest.mark.parametrize(
    "failure",
    [
        REFUSED,
        SILENCE,
        [errors.TryAgainError("moving")],
        [errors.ReadOnlyError("demoted")],
        [errors.BusyLoadingError("loading")],
        [errors.ResponseError("a script runs", status_code="BUSY")],
    ],
    ids=["refused", "silence", "moving", "demoted", "loading", "busy"],
)
def test_a_transient_failure_is_retried(failure):
    server = ScriptedDriver([failure, [b"ok"]])
    assert server.execute_command(writes=True) == b"ok"
    assert server.sent[0] == server.sent[1] and not server.pauses


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (errors.OutOfMemoryError("full"), cutline.ServerFull),
        (errors.NoPermissionError("denied"), cutline.UnsuitableServer),
        (errors.AuthenticationError("password"), cutline.UnsuitableServer),
        (errors.ResponseError("wrong type"), cutline.UnsuitableServer),
        (errors.ResponseError("disk", status_code="MISCONF"), cutline.Unavailable),
    ],
)
def test_a_permanent_error_is_not_retried(reply, raised):
    server = ScriptedDriver([[reply]])
    with pytest.raises(cutline.CutlineError) as caught:
        server.execute_command(writes=True)
    assert caught.type is raised and caught.value.__cause__ is reply and server.now == 0


@pytest.mark.parametrize(
    ("first", "rest", "writes", "raised"),
    [
        (SILENCE, SILENCE, False, cutline.Unavailable),
        (SILENCE, SILENCE, True, cutline.UnknownOutcome),
        (REFUSED, REFUSED, True, cutline.Unavailable),
        (SILENCE, REFUSED, True, cutline.UnknownOutcome),
    ],
)
def test_the_deadline_ends_a_call_and_only_a_sent_write_is_unknown(first, rest, writes, raised):
    server = ScriptedDriver(chain([first], repeat(rest)))
    with pytest.raises(cutline.Unavailable) as caught:
        server.execute_command(writes)
    assert caught.type is raised and 4.5 < server.now <= 5


def test_a_refusal_after_a_lost_reply_does_not_claim_that_nothing_changed():
    with pytest.raises(cutline.UnknownOutcome):
        ScriptedDriver([SILENCE, [errors.OutOfMemoryError("full")]]).execute_command(writes=True)


def test_backoff_grows_to_50_ms():
    server = ScriptedDriver([*[REFUSED] * 8, [1]])
    server.execute_command()
    assert server.pauses == pytest.approx([0.002, 0.006, 0.014, 0.03, 0.05, 0.05, 0.05])


def test_an_address_that_never_answered_is_given_a_second():
    server = ScriptedDriver(repeat(REFUSED), reached=False)
    with pytest.raises(cutline.Unavailable, match="could not reach"):
        server.execute_command()
    assert 1 < server.now < 1.1


def test_only_the_failed_calls_of_a_pipeline_are_sent_again():
    calls = [build_command(0, "ECHO", name) for name in "abc"]
    server = ScriptedDriver([[1, errors.TryAgainError("moving"), 3], [2]])
    assert server.run(server.executor.execute_all(calls)) == [1, 2, 3]
    assert server.sent[1] == calls[1].data


def test_a_script_that_the_server_lacks_is_sent_as_source():
    script = LuaScript("catalog/update_lease")
    server = ScriptedDriver([[errors.NoScriptError("unknown")], [1]])
    assert server.run(server.executor.execute(script.build_call(0, [b"key"]))) == 1
    assert script.source not in server.sent[0] and script.source in server.sent[1]


def test_a_write_is_repeated_until_enough_replicas_have_it():
    server = ScriptedDriver([[b"ok", 1], [b"ok", 2]], wait_replicas=2)
    assert server.execute_command(writes=True) == b"ok" and len(server.sent) == 2
