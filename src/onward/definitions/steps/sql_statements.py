"""Splitting a query into statements, with each `:name` made into a driver's placeholder."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

_TOKEN = r"""(?P<blank>\s+|--[^\n]*)|(?P<comment>/\*)|{quoted}|'[^']*'|"[^"]*"
    |(?<![\w:\])'"]):(?P<parameter>[^\W\d]\w*)|(?P<word>\w[\w$]*)|."""
_QUOTED = {
    "sqlite": r"`[^`]*`|\[[^\]]*\]",
    "postgres": r"[eE]'(?>(?:[^'\\]++|\\.|'')*)'|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)",
}
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")
_READING = {"select", "with", "values", "table", "from"}
_WRITING = {"insert", "update", "delete", "merge", "into", "nextval"}
_WITH_A_BODY = {"trigger", "function", "procedure"}


class Statement(NamedTuple):
    text: str
    parameters: list[str]
    """The name for each placeholder, in the order of their numbers, which start at 1."""
    words: list[str]
    """The statement's words in lower case, less those in quotes and comments."""

    @property
    def only_reads(self) -> bool:
        return self.words[0] in _READING and _WRITING.isdisjoint(self.words)

    @property
    def controls_transaction(self) -> bool:
        if self.words[0] == "rollback":
            return "to" not in self.words
        return self.words[0] in ("begin", "start", "commit", "end", "abort") or (
            self.words[:2] == ["prepare", "transaction"]
        )


def statements_of(query: str, database: str) -> list[Statement]:
    statements: list[Statement] = []
    text, depth = "", 0
    parameters: dict[str, int] = {}
    words: list[str] = []
    for kind, token in tokens_of(f"{query}\n", database):
        if kind == "parameter":
            number = parameters.setdefault(token[1:], len(parameters) + 1)
            token = f"{'?' if database == 'sqlite' else '$'}{number}"
        elif kind == "word":
            words.append(token.lower())
            if words[0] == "create" and not _WITH_A_BODY.isdisjoint(words[:4]):
                depth += {"begin": 1, "case": 1, "end": -1}.get(words[-1], 0)
        depth += {"(": 1, ")": -1}.get(token, 0)
        if token == ";" and depth <= 0:
            statements.append(Statement(text.strip(), list(parameters), words))
            text, depth, parameters, words = "", 0, {}, []
        else:
            text += token
    statements.append(Statement(text.strip(), list(parameters), words))
    return [statement for statement in statements if statement.words]


def tokens_of(query: str, database: str) -> Iterator[tuple[str | None, str]]:
    quoted = _QUOTED.get(database, _QUOTED["postgres"])  # which DuckDB follows
    pattern, at = re.compile(_TOKEN.format(quoted=quoted), re.S | re.X), 0
    while found := pattern.match(query, at):
        is_comment = found.lastgroup == "comment"
        end = _end_of_comment(query, at, database != "sqlite") if is_comment else found.end()
        yield found.lastgroup, query[at:end]
        at = end


def _end_of_comment(query: str, start: int, can_nest: bool) -> int:
    depth = 1
    for delimiter in _COMMENT_DELIMITER.finditer(query, start + 2):
        depth += can_nest if delimiter[0] == "/*" else -1
        if depth == 0:
            return delimiter.end()
    return len(query)


def mistake_in(statements: list[Statement], given: Container[str]) -> str | None:
    if not statements:
        return "it has no statement"
    for statement in statements:
        if statement.controls_transaction:
            return f"remove {statement.words[0].upper()}; the whole step is one transaction"
        for name in statement.parameters:
            if name not in given:
                return f"it uses :{name}, and 'with' has no '{name}'"
    return None
