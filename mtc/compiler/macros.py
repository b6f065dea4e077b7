"""Macro definition and expansion, by the rules of the C++ preprocessor."""

from __future__ import annotations

from dataclasses import dataclass, replace

from mtc.compiler.tokens import Token, closing, lex, quote, spell, text_at

# Far above real sources; it stops macros that double at every level.
MOST_EXPANDED_TOKENS = 5_000_000


@dataclass(frozen=True)
class Macro:
    body: list[Token]
    parameters: list[str] | None = None  # None: it takes no argument list.
    variadic: bool = False


class Macros(dict[str, Macro]):
    """The macros in force, by name."""

    produced = 0
    counted = 0  # Uses of `__COUNTER__`.

    def define(self, tokens: list[Token]) -> None:
        """Add the macro whose `#define` line continues with `tokens`."""
        name = tokens[0].text
        if text_at(tokens, 1) != "(" or tokens[1].space:
            self[name] = Macro(tokens[1:])
            return
        end = closing(tokens, 1)
        parameters = [token.text for token in tokens[2:end] if token.kind == "name"]
        variadic = tokens[end - 1].text == "..."
        if variadic and tokens[end - 2].kind != "name":
            parameters.append("__VA_ARGS__")
        self[name] = Macro(tokens[end + 1 :], parameters, variadic)

    def expand(self, tokens: list[Token]) -> list[Token]:
        done: list[Token] = []
        pending = tokens[::-1]
        while pending:
            token = pending.pop()
            macro = self.get(token.text)
            if token.text in ("__LINE__", "__COUNTER__"):
                self.counted += token.text == "__COUNTER__"
                number = token.line if token.text == "__LINE__" else self.counted - 1
                done.append(replace(token, text=str(number), kind="number"))
            elif macro is None or token.text in token.hidden:
                done.append(token)
            elif macro.parameters is None:
                pending += self._replace(token, macro, {}, token.hidden)[::-1]
            elif pending and pending[-1].text == "(":
                arguments, last = _take_arguments(token, macro, pending)
                pending += self._replace(token, macro, arguments, token.hidden & last.hidden)[::-1]
            else:
                done.append(token)
        return done

    def _replace(
        self, use: Token, macro: Macro, arguments: dict[str, list[Token]], hidden: frozenset[str]
    ) -> list[Token]:
        hidden = hidden | {use.text}
        tokens = [
            Token(token.text, token.kind, use.file, use.line, token.space, token.hidden | hidden)
            for token in self._substitute(macro.body, macro, arguments)
        ]
        if tokens:
            tokens[0].space = use.space
        self.produced += len(tokens)
        if self.produced > MOST_EXPANDED_TOKENS:
            raise use.error(f"macros expand to more than {MOST_EXPANDED_TOKENS:,} tokens")
        return tokens

    def _substitute(
        self, body: list[Token], macro: Macro, arguments: dict[str, list[Token]]
    ) -> list[Token]:
        rest = macro.parameters[-1] if macro.parameters and macro.variadic else None
        result: list[Token] = []
        index, pasting, left_is_empty = 0, False, True
        while index < len(body):
            token, following = body[index], text_at(body, index + 1)
            index += 1
            if token.text == "##":
                pasting = True
                continue
            if token.text == "#" and following in arguments:
                piece = token.replaced(quote(spell(arguments[following])))
                index += 1
            elif token.text == "__VA_OPT__" and rest and following == "(":
                end = closing(body, index)
                inner = body[index + 1 : end] if arguments[rest] else []
                piece, index = self._substitute(inner, macro, arguments), end + 1
            elif token.text in arguments:
                piece = arguments[token.text]
                piece = piece if pasting or following == "##" else self.expand(piece)
            else:
                piece = [token]
            if pasting and token.text == rest and text_at(result, len(result) - 1) == ",":
                # GNU's `, ## __VA_ARGS__` drops the comma when there are no arguments.
                result = result + piece if piece else result[:-1]
            elif pasting and piece and not left_is_empty:
                result += lex(result.pop().text + piece[0].text) + piece[1:]
            else:
                result += piece
            left_is_empty = not piece and (left_is_empty or not pasting)
            pasting = False
        return result


def _take_arguments(
    use: Token, macro: Macro, pending: list[Token]
) -> tuple[dict[str, list[Token]], Token]:
    """Pop a macro's argument list. Returns the arguments and the closing parenthesis."""
    names = macro.parameters or []
    values: list[list[Token]] = [[]]
    pending.pop()
    depth = 0
    while pending and (depth or pending[-1].text != ")"):
        token = pending.pop()
        depth += (token.text == "(") - (token.text == ")")
        if token.text == "," and not depth and not (macro.variadic and len(values) == len(names)):
            values.append([])
        else:
            values[-1].append(token)
    if not pending:
        raise use.error(f"the arguments of macro {use.text} are never closed")
    if macro.variadic and len(values) == len(names) - 1:
        values.append([])
    if len(values) != len(names) and (names or values != [[]]):
        raise use.error(f"macro {use.text} takes {len(names)} arguments, not {len(values)}")
    return dict(zip(names, values, strict=False)), pending.pop()
