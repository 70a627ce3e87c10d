"""The one process of a command that talks to the scheduler.

Dask's client starts threads, and a process with threads cannot fork its compile edges warm. Apart, it also
starts while the specs are read, and leaves a program that calls `kbuild.build` as it was.
"""

import socket
import threading
import traceback
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from kbuild.core.errors import Error, Interrupted, Unavailable
from kbuild.fleet import channel
from kbuild.fleet.background import in_background
from kbuild.fleet.messages import CompileJob, Connect, ProbeJob, Request

if TYPE_CHECKING:
    from kbuild.fleet.dispatch import Dispatcher

CONNECT_SECONDS = 4
ASK_WHY_SECONDS = 0.5


def _connect(request: Connect) -> "Dispatcher":
    try:
        import dask.config
        from distributed import Client
    except ImportError as error:
        raise Unavailable(f"--scheduler needs Dask ({error}); pip install 'kbuild[distributed]'") from None
    from kbuild.fleet.dispatch import Dispatcher
    from kbuild.fleet.roster import Roster

    dask.config.update(dask.config.config, request.config)
    try:
        # Results come by way of the scheduler, so only its port need be open to this machine.
        client = Client(request.address, timeout=CONNECT_SECONDS, name="kbuild", direct_to_workers=False)  # type: ignore[no-untyped-call]
        return Dispatcher(Roster(client, request.address, request.questions))
    except Exception as error:  # from the network, from TLS, or from Dask's settings
        cause = _first_cause(error, request.address)
        raise Unavailable(f"cannot reach the scheduler at {request.address}: {cause}") from None


def _first_cause(error: BaseException, address: str) -> str:
    """Dask reports most failures to connect as a timeout."""
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    # It keeps only its last attempt's error, and the deadline may have cut that attempt short.
    if isinstance(error.__cause__, TimeoutError):
        error = _refusal(address) or error
    return " ".join(str(error).split()) or type(error).__name__


def _refusal(address: str) -> OSError | None:
    place = urlsplit("//" + address.rpartition("//")[2])  # the scheme may be left out
    try:
        with suppress(TimeoutError):
            socket.create_connection((place.hostname, place.port or 0), ASK_WHY_SECONDS).close()
    except OSError as error:
        return error
    return None


def _answer(request: Request, connected: "Future[Dispatcher]") -> object:
    match request:
        case "roll":
            return connected.result().roll()
        case CompileJob():
            return connected.result().compile(request)
        case ProbeJob():
            return connected.result().probe(request)
        case "goodbye" if connected.done() and not connected.exception():
            connected.result().say_goodbye()
    return None


def _serve(caller: "Connection[Any, Any]", connected: "Future[Dispatcher]") -> None:
    with caller, suppress(OSError, EOFError):  # the caller was stopped
        request = caller.recv()
        try:
            answer = _answer(request, connected)
        except Error as error:
            answer = error
        except Exception:  # a bug in kbuild or in Dask, which the caller shows
            answer = Interrupted(f"talking to the scheduler failed:\n{traceback.format_exc()}")
        caller.send(answer)


def main() -> None:
    callers = channel.callers(socket.socket(fileno=0))
    with next(callers) as command:
        request: Connect = command.recv()
        command.send(None)
    connected = in_background(lambda: _connect(request))
    for caller in callers:
        threading.Thread(target=_serve, args=(caller, connected), daemon=True).start()
