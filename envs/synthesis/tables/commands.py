"""What a reference command's text says of its result, which two runs on one machine on one day cannot show."""

import re

_PROGRAM = re.compile(
    r"(?:^|[|;&(`\n]|\b(?:xargs(?: -\S+)*|time|sudo|do|then|else|if) |-exec(?:dir)? )"
    r"\s*(?:/[\w/]*/)?([a-z][\w.+-]*)(?![\w=])"
)
_OF_THE_MACHINE = """arch df dmesg findmnt free getconf hostid hostname hostnamectl ifconfig iostat ip last lsblk lscpu
lsmem lsmod lsof lspci lsusb mount netstat nice nproc pgrep pidof prlimit ps pstree route service ss stty swapon sysctl
systemctl top tty ulimit uname uptime users vmstat w who"""
_BY_PROGRAM = {
    "the machine": _OF_THE_MACHINE.split(),
    "the network": ["curl", "dig", "host", "nc", "nslookup", "ping", "scp", "ssh", "traceroute", "wget", "whois"],
    "the day on which the image is built": ["apt", "apt-cache", "dpkg", "dpkg-query"],
    "chance": ["mktemp", "shuf", "uuidgen"],
}
_START = r"(?:^|[|;&(`\n]|xargs (?:-\S+ )*|-exec )\s*"
_BY_PATTERN = {
    "the date": rf"\s-(?:[acm](?:time|min)|newer[acm]t)\b|{_START}(?:date|n?cal)\b(?![^|;&)`]*(?:\d{{4}}|\s-r))",
    "the machine": r"(?<![\w.])/(?:proc|sys)\b|/etc/(?:hosts|hostname|resolv\.conf|mtab)\b"
    r"|\$\{?(?:[0$!]|(?:HOSTNAME|TERM|SHELL|SHLVL|PPID|BASHPID|USER|LOGNAME|COLUMNS|LINES)\b)"
    rf"|{_START}(?:env|printenv|set|export)\s*(?:$|[|;&>)])",
    "the machine's speed": rf"{_START}time\s",
    "chance": r"\$\{?S?RANDOM\b|/dev/u?random|\bsort -R",
    "the file system's blocks": rf"{_START}(?:du\b(?![^|;&]*\s(?:-[a-z]*b|--bytes|--apparent))|ls -[a-zA-Z]*[si])",
    "the order in which files are found": r"\bfind\b(?:(?!\bsort\b|\bwc\b)[^\n])*\|\s*(?:head|tail|\w+sum)\b",
    "the day on which the image is built": r"\s--version\b|^\w+ version\b",
}


def programs(command: str) -> list[str]:
    """In the order in which they are written, as far as a look at the text tells."""
    found = _PROGRAM.findall(re.sub(r"""'[^']*'|"[^"$`]*\"""", "''", command))
    return [name for name in found if name not in ("xargs", "time", "sudo", "do", "done", "then", "else", "if", "fi")]


def depends_on(command: str) -> str:
    """What the result depends on beside the task's files, or nothing."""
    for program in programs(command):
        for cause, names in _BY_PROGRAM.items():
            if program in names:
                return f"{cause} ({program})"
    for cause, pattern in _BY_PATTERN.items():
        if match := re.search(pattern, re.sub(r"'[^']*'", "''", command)):
            return f"{cause} ({match[0].strip(' |;&(`')[:60]})"
    return ""


def details(command: str) -> str:
    """As a format for `find -printf`, what the command sets beside a file's type, mode and content."""
    formats = {
        " %u:%g": r"\bch(?:own|grp)\b",
        " %TF": r"\btouch\b[^|;&]*\s(?:-[a-z]*[dt]|--date)",
        " %n": r"\blink\s|\bln\b(?![^|;&]*\s(?:-[a-zA-Z]*s|--symbolic))",
    }
    return "".join(format for format, pattern in formats.items() if re.search(pattern, command))


def tidy(command: str) -> str:
    """A sed script that takes the file's name from after a lone count or checksum, where the command gives one."""
    counts = re.fullmatch(r"wc|\w+sum", (programs(command) or [""])[-1])
    return r"1{$s/^ *([0-9a-f]+) +[^ ]*[^ 0-9][^ ]*$/\1/}" if counts else ""


def redirections(command: str) -> list[str]:
    """The names of the files that the command sends its output to."""
    targets = re.findall(r"""(?:>|\btee(?: -a)? )\s*["']?([\w./~-]+)""", re.sub(r"'[^']*[ {][^']*'", "''", command))
    return [target.rpartition("/")[2] for target in targets]
