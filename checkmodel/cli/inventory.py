"""`checkmodel backends` and `checkmodel cache`."""

from __future__ import annotations

from collections.abc import Sequence

from checkmodel.cli import parser
from checkmodel.system import limits
from checkmodel.values.text import byte_size, printable


def backends(arguments: Sequence[str]) -> int:
    parser.Parser("backends", "Show which backends are usable here, and how to get the rest.").read(arguments)
    from checkmodel.backends import choice, registry
    from checkmodel.report.terminal import table

    rows = []
    for name in registry.available():
        usable, explanation = registry.status_of(name)
        first, *more = explanation.split("\n")
        rows += [(name, "usable" if usable else "missing", first), *(("", "", line) for line in more)]
    print("\n".join(line.rstrip() for line in table(rows)))
    print(f"\n--backend auto means {choice.choose_auto().backend} here.")
    return 0


def cache(arguments: Sequence[str]) -> int:
    namespace = parser.cache_parser().read(arguments)
    from checkmodel.execution.cache import Cache, default_folder

    store = Cache(parser.option_values(namespace).get("cache_dir") or default_folder())
    entries = store.entries()
    size = byte_size(sum(size for _, size in entries))
    if namespace.clear:
        store.clear()
    print(f"folder   {printable(str(store.folder))}")
    if namespace.clear:
        print(f"entries  {len(entries):,} removed\nsize     {size} freed")
    else:
        print(f"entries  {len(entries):,}\nsize     {size} of at most {byte_size(limits.CACHE_BYTES.value)}")
    return 0
