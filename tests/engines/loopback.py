"""Runs a command in a network namespace that has just been made, which has no interface but loopback, still down."""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP_AND_RUNNING = 0x8914, 0x41

with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
os.execvp(sys.argv[1], sys.argv[1:])
