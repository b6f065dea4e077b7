import concurrent.futures
import socket
import ssl

import pytest

from mtc.cluster import tls


def connected(security):
    """Both ends of a connection. The listener's doesn't block."""
    contexts = security.get_connection_args("client"), security.get_listen_args("worker")
    client, server = (each["ssl_context"] for each in contexts)
    one, other = socket.socketpair()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        caller = pool.submit(client.wrap_socket, one)
        listener = server.wrap_socket(other, server_side=True)
    listener.setblocking(False)
    return caller.result(), listener


def test_a_broken_connection_breaks_no_other(tmp_path):
    tls.write_credentials(tmp_path / "run.pem")
    security = tls.security(tmp_path / "run.pem")
    (lost, broken), (caller, healthy) = connected(security), connected(security)
    lost.close()
    with broken, pytest.raises(OSError):
        broken.send(b"?")
    with caller, healthy, pytest.raises(ssl.SSLWantReadError):
        healthy.recv(1)
