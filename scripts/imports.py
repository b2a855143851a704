"""Fails if the Rust files under these crate roots import each other in a circle.

Usage: imports.py ROOT.rs... An import counts as one of the file that defines the item, whatever
re-exports it. A directory counts as importing what its files import, so directories form no circle
either.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]


def expand(tree: str) -> Iterator[Name]:
    """The paths in a `use` tree, such as `a::{b, c::{self, d}}`."""
    while group := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        parts = (group[1] + part.strip() for part in group[2].split(",") if part.strip())
        # Members of an inner group become members of the group around it.
        tree = tree[: group.start()] + ",".join(parts) + tree[group.end() :]
    for path in tree.split(","):
        yield tuple(part for part in path.split(" as ")[0].strip().split("::") if part != "self")


class Crate:
    """The modules of one crate, and what each of them imports."""

    def __init__(self, root: Path) -> None:
        """Reads `root` and the files of the modules that it declares."""
        self.code: dict[Name, str] = {}
        self.read((), root)

    def read(self, module: Name, file: Path) -> None:
        """Reads a module without its comments and tests, and then its children."""
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests")[0])
        self.code[module] = code
        for child in re.findall(r"\bmod (\w+);", code):
            flat = file.parent / f"{child}.rs"
            self.read((*module, child), flat if flat.exists() else file.parent / child / "mod.rs")

    def absolute(self, module: Name, path: Name) -> Name | None:
        """The path from the crate's root, or None if it leads to another crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            return self.absolute(module[:-1], path[1:]) or module[:-1] + path[1:]
        return module + path if (*module, path[0]) in self.code else None

    def uses(self, module: Name, visibility: str) -> Iterator[Name]:
        """The paths in those of the module's `use` items that begin with `visibility`."""
        for tree in re.findall(rf"^\s*{visibility}use ([^;]+);", self.code[module], re.MULTILINE):
            yield from filter(None, (self.absolute(module, path) for path in expand(tree)))

    def home(self, path: Name) -> Name:
        """The module that defines the item."""
        depth = max(end for end in range(len(path) + 1) if path[:end] in self.code)
        module, rest = path[:depth], path[depth:]
        for exported in self.uses(module, r"pub\S* "):
            if rest and exported[-1] == rest[0] and exported != path[: depth + 1]:
                return self.home(exported + rest[1:])
        return module

    def imports(self, module: Name) -> set[Name]:
        """The other modules whose items the module's code names."""
        used = {path[-1]: path for path in self.uses(module, "")}
        body = re.sub(r"\buse [^;]+;", "", self.code[module])
        paths = [path for path in used.values() if path not in self.code]
        for named in re.findall(r"(?<![\w:$])\w+(?:::\w+)+", body):
            first, *rest = named.split("::")
            path = (*used[first], *rest) if first in used else self.absolute(module, (first, *rest))
            paths += [path] if path else []
        return {self.home(path) for path in paths} - {module}

    def graph(self) -> dict[Name, set[Name]]:
        """What each file imports, and each directory of the directories and files beside it."""
        graph: dict[Name, set[Name]] = {}
        for module in self.code:
            for other in self.imports(module):
                graph.setdefault(module, set()).add(other)
                for depth, (own, theirs) in enumerate(zip(module, other, strict=False)):
                    if own != theirs:
                        shared = module[:depth]
                        graph.setdefault((*shared, own, "*"), set()).add((*shared, theirs, "*"))
                        break
        return graph


for root in sys.argv[1:]:
    try:
        TopologicalSorter(Crate(Path(root)).graph()).prepare()
    except CycleError as error:
        circle = " imports ".join("::".join(name) or "crate" for name in reversed(error.args[1]))
        sys.exit(f"{root}: {circle}")
