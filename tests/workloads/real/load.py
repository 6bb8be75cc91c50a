"""Starts a server on a loopback socket, whose number goes into fd://FD, and sends it requests."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection


def fetch(_):
    connection = HTTPConnection(*address, timeout=60)
    connection.request("GET", "/", headers={"Connection": "close"})
    response = connection.getresponse()
    assert response.status == 200 and b"row" in response.read()


with socket.create_server(("127.0.0.1", 0)) as listener:
    address, number = listener.getsockname(), listener.fileno()
    command = [word.replace("//FD", f"//{number}") for word in sys.argv[1:]]
    server = subprocess.Popen(command, pass_fds=[number])
try:
    with ThreadPoolExecutor(4) as clients:
        list(clients.map(fetch, range(60)))
finally:
    server.terminate()
    server.wait()
