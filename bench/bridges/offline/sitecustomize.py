"""On PYTHONPATH, this keeps Python off the network: some TextArena games download when imported."""

import sys


def refuse_network(event, _arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError("this run is offline")


sys.addaudithook(refuse_network)
