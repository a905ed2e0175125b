"""Xids and SXids from /dev/kmsg, or from a file in its format."""

import os
import re
import stat

from slurm_gpu.health.readings import Event, pci_address

OFF_THE_BUS = 79
FAILED_TO_START = 0
MAX_FILE_BYTES = 64 << 20  # of a longer file, the end is read

_ADDRESS = r"([0-9a-fA-F]{4,8}):([0-9a-fA-F]{2}):([0-9a-fA-F]{2})(?:\.[0-7])?"
_XID = rf"(?:NVRM: |nvidia-nvswitch\d+: (S))Xid \((?:PCI:)?{_ADDRESS}[^)]*\): (\d{{1,6}}), ?(.*)"
# The job's owner picks the name, of up to 15 bytes. Being greedy takes all of it, whatever it holds.
_CALLER = r"pid=[^,]*, (?:name=(?:\\x[0-9a-f]{2}|.){0,15}, )?"
_WITHOUT_XID = (
    (rf"NVRM: GPU (?:at )?{_ADDRESS}:? (?:GPU )?has fallen off the bus", OFF_THE_BUS),
    (rf"NVRM: The NVIDIA GPU {_ADDRESS}.*fallen off the bus", OFF_THE_BUS),
    (rf"NVRM: GPU {_ADDRESS}: RmInitAdapter failed", FAILED_TO_START),
)
_HEADER = rb"(\d{1,4}),(\d{1,19}),(\d{1,19}),[^;]*;"
_FROM_USER_SPACE = 8  # this priority and up


def parse_message(text: str) -> Event | None:
    """The event in one kernel message. Only the start counts, because later parts quote what users chose."""
    if found := re.match(_XID, text):
        switch, *address, number, rest = found.groups()
        caller = re.match(_CALLER, rest)
        detail = rest[caller.end() :] if caller else rest
        if switch and detail.startswith(("Severity", "Data")):
            return None
        action = re.search(r"recovery action changed .* to 0x([0-9a-f]{1,8})\b", detail)
        is_fatal = re.search(r"(?:^|\s)Fatal\b", detail) is not None
        return Event(_address(address), int(number), bool(switch), is_fatal, int(action[1], 16) if action else None)
    for pattern, meaning in _WITHOUT_XID:
        if found := re.match(pattern, text):
            return Event(_address(list(found.groups())), meaning)
    return None


def _address(parts: list[str]) -> str:
    return pci_address(*(int(part, 16) for part in parts))


def events_after(log: bytes, cursor: int) -> tuple[list[Event], int]:
    """The events with a sequence number above the cursor, and the new cursor. Raises ValueError."""
    lines = [line for line in log.splitlines() if line and line[0] != 32]  # indented lines are metadata
    if len(lines) > 1 and not log.endswith(b"\n") and not re.search(rb"\): \d+,", lines[-1]):
        lines.pop()  # may still be being written
    newest = next(filter(None, (re.match(_HEADER, line) for line in reversed(lines))), None)
    if lines and not newest:
        raise ValueError("not in the format of /dev/kmsg (priority,sequence,microseconds,flags;text)")
    last = int(newest[2]) if newest else -1
    if last < cursor:  # the file was replaced
        cursor = -1
    events: list[Event] = []
    for position in range(len(lines) - 1, -1, -1):
        header = re.match(_HEADER, lines[position])
        if header and int(header[2]) <= cursor:
            break
        if not header or int(header[1]) >= _FROM_USER_SPACE:
            continue
        text = lines[position][header.end() :]
        if text.startswith(b"NVRM: The NVIDIA GPU"):  # three lines, which may be three records
            text += b" ".join(lines[position + 1 : position + 3])
        if text.startswith((b"NVRM: ", b"nvidia-nvswitch")) and (event := parse_message(text.decode("latin-1"))):
            events.append(event._replace(uptime=int(header[3]) / 1e6))
    return events[::-1], last


def read_log(path: str) -> bytes:
    """All that the log still holds. Raises OSError."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            return os.pread(descriptor, min(status.st_size, MAX_FILE_BYTES), max(0, status.st_size - MAX_FILE_BYTES))
        records = []
        while True:
            try:
                if not (record := os.read(descriptor, 8192)):
                    break
                records.append(record)
            except BrokenPipeError:  # overwritten as we read; the next read goes on
                continue
            except BlockingIOError:
                break
        return b"".join(records)
    finally:
        os.close(descriptor)
