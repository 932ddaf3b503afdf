"""Takes secrets and people's names for their homes out of text. It goes by patterns, so it can miss some."""

import re

MARK = "REDACTED"
_HOME = re.compile(r"(?:\b[A-Za-z]:)?(?<![\w.-])(?:(?:/mnt/\w)?/Users/|/home/|\\{1,2}Users\\{1,2})[\w.@-]*\w")
_KEY = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)", re.DOTALL)
_TOKEN = re.compile(
    r"\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|npm_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}|sk-(?=[\w-]{0,200}\d)[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"
    r"|xox[abeprs]-[\w-]{10,}|AIza[\w-]{35}|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,})"
)
_NAME = r"(?i:passw(?:or)?d|passphrase|secret|token|(?:api|access|secret|private)[_-]?key)"
_VALUES = [
    re.compile(pattern)
    for pattern in (
        r"(://[^\s/:@]{0,100}:)[^\s/@${<]{1,200}(?=@)",
        r"((?i:bearer|authorization: (?:basic|token)) )(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{16,}",
        rf"""({_NAME}\\?["']? ?[:=] ?\\?["'])[^\s"'\\${{<]{{6,}}(?=\\?["'])""",
        rf"({_NAME} ?[:=] ?)(?!\d+\b)(?=[\w+/=!@#%^*-]{{0,200}}\d)[\w+/=!@#%^*-]{{6,}}+(?![(.\[])",
        r"((?:PASSWORD|PASSWD|SECRET|TOKEN|(?:API|ACCESS|SECRET)_KEY)=)[^\s\"'$`(){};&|<>]{6,}+(?![(])",
    )
]
_HINT = re.compile(r"passw|passph|secret|token|key|bearer|authoriz|://")


def scrub(text: str) -> str:
    text = _HOME.sub("/home/user", text) if "Users" in text or "/home/" in text else text
    text = _TOKEN.sub(MARK, _KEY.sub(f"{MARK} PRIVATE KEY", text))
    for pattern in _VALUES if _HINT.search(text.lower()) else ():
        text = pattern.sub(rf"\g<1>{MARK}", text)
    return text.encode(errors="replace").decode()
