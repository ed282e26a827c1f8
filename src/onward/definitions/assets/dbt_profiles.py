"""Expanding a value from dbt's profiles.yml, which may read the environment."""

import re
from collections.abc import Iterable, Mapping

_READ = re.compile(r"""env_var\(\s*\\?['"](\w+)\\?['"]\s*(,?)""")


def variables_read(texts: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Returns a `${VAR}` for each variable that they read, unless its default applies."""
    read = (found for text in texts for found in _READ.findall(text))
    return {name: f"${{{name}}}" for name, comma in read if name in environment or not comma}


def render_setting(text: str, environment: Mapping[str, str]) -> str:
    """Expands `env_var(...)` in a profile's value as dbt would, or raises ValueError."""
    if "{{" not in text and "{%" not in text:
        return text
    import minijinja

    def env_var(name: str, default: object = None) -> object:
        if name not in environment and default is None:
            raise ValueError(f"the dbt profile reads {name}, which is not set in the environment")
        return environment.get(name, default)

    unchanged = {f"as_{kind}": lambda value: value for kind in ("number", "bool", "text", "native")}
    try:
        return minijinja.Environment(filters=unchanged).render_str(text, env_var=env_var)
    except minijinja.TemplateError as error:
        raise ValueError(f"the dbt profile has a template that fails: {error.detail}") from None
