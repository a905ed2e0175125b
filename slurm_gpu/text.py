"""Showing values to people."""


def printable(text: str) -> str:
    """Escape what could break a line or drive a terminal, so that users' text stays text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def span(seconds: float) -> str:
    """A duration as Slurm prints it: [D-]HH:MM:SS."""
    minutes, second = divmod(max(0, round(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return (f"{days}-" if days else "") + f"{hour:02}:{minute:02}:{second:02}"


def table(rows: list[list[str]]) -> str:
    """Plain aligned columns that awk can split."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
