import shutil
import subprocess

import pytest

from mtc.compiler.flags import Flags
from mtc.compiler.preprocess import Files, Preprocessor
from mtc.compiler.targets import CPU
from mtc.compiler.tokens import lex, logical_lines, render
from mtc.model.errors import CompileError


def preprocess(text):
    return Preprocessor(Files(()), Flags(), CPU).run(logical_lines(text, "f.cu"), ".").tokens


def words(tokens):
    return [token.text for token in tokens]


@pytest.mark.parametrize(
    "text",
    [
        "#define a a b\n#define b a\n a b",
        "#define f(x) x g\n#define g(x) f(x)\n f(1)(2)(3) f (f(4)) f",
        "#define f(a) a*g\n#define g(a) f(a)\n f(2)(9)",
        '#define s(x) #x\n#define t(x) s(x)\n#define N 4\n s(N) t(N) s( a  +"b\\n" ) s()',
        "#define c(a, b, d) x a##b##d y\n c(1,,3) c(,,) c(,p,q) c(<,<,=) c(a b,c d,)",
        "#define N 1\n#define N1 no\n#define c(a, b) a##b\n c(N, 1) c(N, N)",
        "#define p(f, ...) g(f, ##__VA_ARGS__)\n p(1) p(1, 2, (3, 4))",
        "#define p(f, rest...) g(f, rest)\n p(1, 2, 3)",
        "#define p(f, ...) g(f __VA_OPT__(, 0,) __VA_ARGS__)\n p(1) p(1, 2)",
        "#define minus -\n#define e\n -minus 1 +e+ 1'000 1e+5 0x1p-3f",
        "#define o (x) x\n#define z() 0\n o z() z\n(\n)",
        '#define long_one(x) \\\n x /* a\n b */ x // c\n long_one("//") R"x(\n#if )" )x"',
        "#define N 3\n#if N * 2 == 6 && !defined(M) && defined N\n a\n#elif 1 / 0\n b\n#endif",
        "#if 0\n don't\n#if 1\n a\n#else\n#endif\n#elif -7 / 2 == -3 ? 010 == 8 : 0\n c\n#endif",
        "#if (1 << 4 | 1) == 0x11UL && 'a' == 97 && ~0 < 0 && true\n a\n#endif",
        '#define N 1\n#pragma push_macro("N")\n#undef N\n N\n#pragma pop_macro("N")\n N',
        "#define f(x) [x]\n f(\n#ifdef f\n 1\n#else\n 2\n#endif\n)",
    ],
)
def test_agrees_with_the_hosts_preprocessor(text):
    command = [shutil.which("c++"), "-xc++", "-std=gnu++20", "-E", "-P", "-w", "-"]
    expected = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    rendered = [line for line in render(preprocess(text)).split("\n") if "#line" not in line]
    assert words(lex("\n".join(rendered))) == words(lex(expected.stdout))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n#if 1", "f.cu:2: error: #if without #endif"),
        ("#else", "#else without #if"),
        ("#if 1 +\n#endif", "can't evaluate"),
        ("#ifdef\n#endif", "needs a name"),
        ("#define f(a) a\n\nf(1, 2)", "f.cu:3: error: macro f takes 1 arguments, not 2"),
        ("#define f(a) a\nf(1", "never closed"),
        ("#error N is unset", "N is unset"),
        ("#inclde <x>", "unknown directive"),
    ],
)
def test_bad_directives(text, message):
    with pytest.raises(CompileError, match=message):
        preprocess(text)


def test_headers_are_read_once_if_they_ask_and_never_without_end(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "once.h").write_text('#pragma once\n#include "./once.h"\na')
    (tmp_path / "loop.h").write_text('#include "loop.h"')
    assert words(preprocess('#define H "once.h"\n#include H\n#include "once.h"')) == ["a"]
    with pytest.raises(CompileError, match="includes itself"):
        preprocess('#include "loop.h"')
