"""Hosts, or with a code joins, and the two sides greet each other.

    LD_LIBRARY_PATH=bin/libpunch/lib python3 hello.py URL [CODE]

On Windows and macOS, put punch.dll or libpunch.dylib beside this file.
"""
import json
import sys
import time
from ctypes import CDLL, Structure, byref, c_char_p, c_int32, c_int64, c_uint32, create_string_buffer, sizeof
from pathlib import Path

ENDED, MESSAGE, HOSTING, CONNECTED = 1, 2, 10, 11
RELIABLE, MAX_EVENT = 0x300, 1 << 20


class Config(Structure):  # a struct may stop short: its other fields take their defaults
    _fields_ = [("size", c_uint32), ("port", c_uint32), ("game", c_char_p)]


class Event(Structure):
    _fields_ = [
        ("size", c_uint32), ("type", c_int32), ("source", c_uint32), ("other", c_uint32),
        ("length", c_uint32), ("channel", c_uint32), ("member", c_uint32), ("flags", c_uint32),
        ("error", c_int32), ("round", c_uint32), ("value", c_int64),
    ]


local_name = {"win32": "punch.dll", "darwin": "libpunch.dylib"}.get(sys.platform)
punch = CDLL(str(Path(__file__).resolve().with_name(local_name)) if local_name else "libpunch.so")
punch.punch_last_error.restype = c_char_p


def check(result):
    if result < 0:
        sys.exit(punch.punch_last_error().decode())
    return result


def greet(endpoint):
    event, buffer = Event(sizeof(Event)), create_string_buffer(MAX_EVENT)
    while True:
        while check(punch.punch_poll(endpoint, byref(event), buffer, len(buffer))):
            text = buffer[: event.length].decode(errors="replace")
            if event.type == HOSTING:
                print("join with", text, flush=True)
            elif event.type == CONNECTED:
                punch.punch_send(event.source, b"hello", 5, RELIABLE)
            elif event.type == MESSAGE:
                print("the peer says", json.dumps(text))
                return
            elif event.type == ENDED:
                sys.exit(text)
        time.sleep(1 / 60)


if len(sys.argv) < 2:
    sys.exit("usage: hello.py URL [CODE]")
endpoint, started = c_uint32(), c_uint32()
check(punch.punch_endpoint_open(sys.argv[1].encode(), byref(Config(sizeof(Config), game=b"hello")), byref(endpoint)))
try:
    if len(sys.argv) > 2:
        check(punch.punch_join(endpoint, sys.argv[2].encode(), None, byref(started)))
    else:
        check(punch.punch_host(endpoint, None, byref(started)))
    greet(endpoint)
finally:
    punch.punch_close(endpoint, None)
    punch.punch_finish(3000)  # delivers what is still on its way
