"""A kerf-runner whose times follow a script, so that a test knows what the tuner must conclude.

Usage: scripted_runner.py RUNNER SCRIPT. The real runner still loads and runs every library. SCRIPT
is JSON. For a kernel's label, it has its `default` schedule, and the time of any other over that
one's, both `alone` and `in_model`. All schedules of the other kernels take the same time.
Its `factors` are of [field, value, factor]: a kernel that is so described takes that much longer.
"""

import json
import math
import struct
import subprocess
import sys

# As in runner/Protocol.h.
HEADER = struct.Struct("<IIiIQ")
START, LOAD, SET_INPUTS, RUN, TIME = range(5)
ON_GPU, WHOLE = -1, 2

DEFAULT_SECONDS = 2e-6
EVENT_SECONDS = 0.5e-6  # What a GPU's events resolve.


def receive(stream):
    header = stream.read(HEADER.size)
    if not header:
        sys.exit()
    *fields, length = HEADER.unpack(header)
    return fields, stream.read(length)


def send(stream, fields, body):
    stream.write(HEADER.pack(*fields, len(body)) + body)
    stream.flush()


def kernels_in(library):
    text = library[library.index(b'"kernels":[{') + len(b'"kernels":') :].decode("latin-1")
    return json.JSONDecoder().raw_decode(text)[0]


def seconds_of(kernel, script, where):
    part = script.get(kernel["label"])
    if part and part[where] is None:  # It is in a branch that is not taken.
        return 0
    is_other = part and kernel["schedule"] != part["default"]
    factors = (f for field, value, f in script.get("factors", ()) if kernel.get(field) == value)
    return DEFAULT_SECONDS * (part[where] if is_other else 1) * math.prod(factors)


def times(slots, script, is_gpu, request):
    rounds, sampling, parts = struct.unpack("<III", request)
    one_round = []
    for kernels in slots:
        where = "in_model" if parts or sampling == WHOLE else "alone"
        each = [seconds_of(kernel, script, where) for kernel in kernels]
        if parts and is_gpu:
            each = [round(seconds / EVENT_SECONDS) * EVENT_SECONDS for seconds in each]
        one_round += each + [0] * (parts - len(each)) if parts else [sum(each)]
    return struct.pack(f"<{len(one_round)}d", *one_round) * rounds


def serve(runner, script):
    slots, is_gpu = [[], []], False
    while True:
        fields, body = receive(sys.stdin.buffer)
        magic, code, argument, _ = fields
        if code == TIME:
            send(sys.stdout.buffer, (magic, 0, 0, 0), times(slots, script, is_gpu, body))
            continue
        send(runner.stdin, fields, body)
        outcome, reply = receive(runner.stdout)
        if code == START:
            is_gpu = argument == ON_GPU
        elif code == LOAD:
            slots[argument] = kernels_in(body)
        elif code == SET_INPUTS:
            slots[1] = []
        send(sys.stdout.buffer, outcome, reply)


if __name__ == "__main__":
    with subprocess.Popen(sys.argv[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as real:
        serve(real, json.loads(sys.argv[2]))
