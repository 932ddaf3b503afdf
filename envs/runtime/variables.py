"""The environment variables that a task's processes get."""

import os
import re
from collections.abc import Collection, Mapping

from ...configs.errors import UserError
from ..tasks.write import FIXED_TIME

HOST_PROGRAMS = {"LANG": "C.UTF-8", "TZ": "UTC"}
FIXED_DATES = {
    "TIME_STYLE": "+Jan  1 12:00",
    "GIT_AUTHOR_DATE": f"{FIXED_TIME} +0000",
    "GIT_COMMITTER_DATE": f"{FIXED_TIME} +0000",
    "BASH_FUNC_date%%": f'() {{ case " $*" in *" -"[drf]*|*" --"[drf]*) command date "$@";; '
    f'*) command date -d @{FIXED_TIME} "$@";; esac; }}',
}


def expand(variables: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """Fills in Harbor's `${VAR}` and `${VAR:-fallback}`, reading only the host variables in `allowed`."""
    expanded = dict(variables)
    for key, value in variables.items():
        if match := re.fullmatch(r"\$\{(\w+)(?::-(.*))?\}", value):
            name, fallback = match.groups()
            found = os.environ.get(name, fallback) if name in allowed else fallback
            if found is None:
                raise UserError(f"task.toml: env.{key} reads the host's {name}; set it and list it in sandbox.pass_env")
            expanded[key] = found
    return expanded
