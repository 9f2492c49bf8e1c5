"""listener.py PATH: listens there and on a loopback port, which it prints, until it is killed."""

import signal
import socket
import sys

with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as named:
    named.bind(sys.argv[1])
    named.listen()
    print(port.getsockname()[1], flush=True)
    signal.pause()
