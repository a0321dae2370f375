"""How a compiler spells its flags. Everything above `backends/` reads flags only in this parsed form."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from checkmodel.system import host
from checkmodel.values.case import Flags


@dataclass(frozen=True)
class Flag:
    """One flag with its value. Its words only make sense together."""

    words: Flags
    name: str  # without dashes; empty for a word that has none
    value: str | None
    level: str | None = None  # the backend's own spelling of the optimisation level that it sets
    target: str | None = None  # the architecture that it makes the code run on
    paths: tuple[str, ...] = ()  # of the files and folders that it reads, as they stand in its last word
    holds_settings: bool = False  # its file holds more settings, so a suite looks for it beside the suite file
    opposite: str | None = None  # a flag that undoes it
    fixes_shapes: bool = False  # of the whole model's inputs, so it does not apply to a part of the model
    disables_passes: bool = False


@dataclass(frozen=True)
class ParsedFlags:
    flags: tuple[Flag, ...]

    def __iter__(self) -> Iterator[Flag]:
        return iter(self.flags)

    def value_of(self, name: str) -> str | None:
        """The last one wins, here and below."""
        return next((flag.value for flag in reversed(self.flags) if flag.name == name), None)

    def entries(self, name: str) -> dict[str, str]:
        """Of a flag that is repeated, each time with KEY=VALUE."""
        pairs = ((flag.value or "").partition("=") for flag in self.flags if flag.name == name)
        return {key: value for key, _, value in pairs}

    def names_in(self, name: str) -> list[str]:
        """Of a flag that is repeated, each time with names and commas."""
        return sorted({part for flag in self.flags if flag.name == name for part in (flag.value or "").split(",")})

    @property
    def level(self) -> str | None:
        return next((flag.level for flag in reversed(self.flags) if flag.level), None)

    @property
    def target(self) -> str | None:
        return next((flag.target for flag in reversed(self.flags) if flag.target), None)

    @property
    def paths(self) -> list[str]:
        return [path for flag in self.flags for path in flag.paths]

    def words(self, wanted: Callable[[Flag], object]) -> Flags:
        return tuple(word for flag in self.flags if wanted(flag) for word in flag.words)

    def with_paths(self, move: Callable[[str], str], only_settings: bool = False) -> Flags:
        """The words, with each path replaced by what `move` makes of it."""
        words: list[str] = []
        for flag in self.flags:
            *leading, last = flag.words
            for path in flag.paths if flag.holds_settings or not only_settings else ():
                before, _, after = last.rpartition(path)
                last = before + move(path) + after
            words += [*leading, last]
        return tuple(words)


class Dialect:
    """The common style: one dash or two, a value after `=` or in the next word, and `@FILE` for more flags.

    A backend subclasses it to say what its own flags are. This one has to guess.
    """

    takes_value: Collection[str] | None = None  # flags whose value may be the next word; None: any, if it has no dash
    forwards: Collection[str] = ("mllvm", "Xlinker", "Xclang")  # flags whose value is itself a flag
    settings_flags: Collection[str] = ("config-file",)
    shapes_flag: str | None = "shapeInformation"
    target_flag: str | None = "target"
    files_beside_model: Collection[str] = ()  # which the compiler reads without being told to

    def parse(self, words: Sequence[str], levels: Flags = (), disable_flag: str | None = None) -> ParsedFlags:
        disabling = disable_flag and disable_flag.strip("-=")
        return ParsedFlags(
            tuple(
                replace(
                    flag,
                    level=self.level_of(flag, levels),
                    target=host.canonical_arch(flag.value) if flag.value and flag.name == self.target_flag else None,
                    paths=(settings,) if (settings := self._settings_file(flag)) else self.paths_in(flag),
                    holds_settings=bool(settings),
                    opposite=self.opposite_of(flag),
                    fixes_shapes=flag.name == self.shapes_flag,
                    disables_passes=bool(disabling and flag.words[0].lstrip("-").startswith(disabling)),
                )
                for flag in self._split(words, levels)
            )
        )

    def level_of(self, flag: Flag, levels: Flags) -> str | None:
        spellings = (flag.words[0], f"-{flag.words[0].lstrip('-')}") if flag.name else flag.words
        return next((spelling for spelling in spellings if spelling in levels), None)

    def group_of(self, flag: Flag) -> str:
        """Flags of different groups mean the same in either order."""
        return ""

    def meaning_of(self, flag: Flag) -> str | None:
        """One spelling for all that it has. None for a flag that changes nothing."""
        return " ".join(flag.words)

    def normal_form(self, flags: ParsedFlags) -> list[str]:
        """All but the level. Where it is equal for two lists of flags, those make the same build."""
        ordered = sorted((flag for flag in flags if not flag.level), key=self.group_of)
        meanings = [(meaning, flag.name in self.forwards) for flag in ordered if (meaning := self.meaning_of(flag))]
        words: list[str] = []
        for (meaning, is_forwarded), repeats in itertools.groupby(meanings):
            # What is forwarded may name a pass, which then runs each time.
            words += [meaning] * (len(list(repeats)) if is_forwarded else 1)
        return words

    def emulated_target(self, flags: ParsedFlags, host_arch: str) -> str | None:
        """For a compiler without a `target_flag`: the other architecture that these flags make the code run on."""
        return None

    def paths_in(self, flag: Flag) -> tuple[str, ...]:
        """Apart from a file of settings."""
        value = flag.value or ""
        return (value,) if os.path.isfile(value) and not re.fullmatch(r"[-+.0-9]+", value) else ()  # noqa: PTH113

    def opposite_of(self, flag: Flag) -> str | None:
        if len(flag.words) > 1:
            return None
        if switch := re.fullmatch(r"-([fm])(no-)?([\w-]+)", flag.words[0]):
            return f"-{switch[1]}{'' if switch[2] else 'no-'}{switch[3]}"
        setting = re.fullmatch(r"(--[\w-]+)(?:=true)?", flag.words[0])
        return f"{setting[1]}=false" if setting else None

    def _settings_file(self, flag: Flag) -> str | None:
        if not flag.name and flag.words[0].startswith("@"):
            return flag.words[0][1:]
        return flag.value if flag.name in self.settings_flags else None

    def _split(self, flags: Sequence[str], levels: Flags) -> Iterator[Flag]:
        words = list(reversed(flags))
        while words:
            word = words.pop()
            name, equals, value = re.sub("^--?", "", word).partition("=")
            if not word.startswith("-"):
                yield Flag((word,), "", word)
                continue
            alone = Flag((word,), name, value if equals else None)
            if words and not equals and not self.level_of(alone, levels) and self._takes(name, words[-1]):
                yield Flag((word, words[-1]), name, words.pop())
            else:
                yield alone

    def _takes(self, name: str, following: str) -> bool:
        if name in self.forwards or name == self.shapes_flag:
            return True
        return not following.startswith(("-", "@")) if self.takes_value is None else name in self.takes_value


class LlvmDialect(Dialect):
    """Of a compiler that reads its flags with LLVM's library, in which each name is an option of its own."""

    def group_of(self, flag: Flag) -> str:
        return flag.name

    def meaning_of(self, flag: Flag) -> str | None:
        return f"{flag.name}={'true' if flag.value is None else flag.value}"
