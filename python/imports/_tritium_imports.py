"""Makes Python import from the run's folder whatever it would have imported from the working tree.

TRITIUM_IMPORTS is a list of pairs: a working tree, and the folder that stands for it. A tree marked with
`?` is another git worktree, which counts only if it is installed. This module runs at the start of any Python
from 3.4 on, so it keeps to that syntax, and imports only what has been loaded already.
"""

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from _typeshed.importlib import PathEntryFinderProtocol

VARIABLE = "TRITIUM_IMPORTS"
MAX_LINKS = 40
OWN_FOLDER = os.path.dirname(os.path.abspath(__file__))


def contains(outer: str, inner: str) -> bool:
    return inner == outer or inner.startswith(outer.rstrip("/") + "/")


def is_same_file(left: str, right: str) -> bool:
    try:
        return os.path.samefile(left, right)
    except OSError:
        return False


class Copies:
    """Finds the run's own copy of a file or folder of the working tree."""

    def __init__(self, folders: "Mapping[str, str]") -> None:
        self.folders = folders
        # One tree may lie inside another, and the innermost counts.
        self.trees = sorted(folders, key=len, reverse=True)
        libraries = [sys.prefix, sys.base_prefix, site.USER_SITE or sys.prefix]
        self.libraries = {form(path) for path in libraries for form in (os.path.abspath, os.path.realpath)}
        self.real_folders = {}  # type: dict[str, str]

    def find(self, path: str) -> "str | None":
        """Returns None if the run has no copy, as for what is only linked into its folder."""
        try:
            absolute = os.path.abspath(path)
            return self.find_as_written(absolute) or self.find_as_written(self.real_path(absolute))
        except (OSError, ValueError):
            return None

    def real_path(self, path: str) -> str:
        """Resolves each folder only once, since every import asks."""
        for _ in range(MAX_LINKS):
            folder, name = os.path.split(path)
            if folder not in self.real_folders:
                self.real_folders[folder] = os.path.realpath(folder)
            path = os.path.normpath(os.path.join(self.real_folders[folder], name))
            try:
                # To `islink` and `realpath`, a link to the project passes for its file.
                path = os.path.join(os.path.dirname(path), os.readlink(path))
            except OSError:
                break
        return path

    def find_as_written(self, path: str) -> "str | None":
        tree = next((each for each in self.trees if contains(each, path)), None)
        if tree is None:
            return None
        if any(each != tree and contains(tree, each) and contains(each, path) for each in self.libraries):
            return None
        names = path[len(tree) :].strip("/").split("/")
        if names[0] == "runs" and os.path.isdir(os.path.join(tree, *names[:2]) + "/.tritium"):
            return None
        copy = os.path.normpath(os.path.join(self.folders[tree], *names))
        return copy if os.path.exists(copy) and not is_same_file(copy, path) else None


class Finder:
    """Corrects what the other finders find. That covers links to the sources, and any tool's own finder."""

    def __init__(self, copies: Copies) -> None:
        self.copies = copies

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        spec = None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []:
            if not hasattr(finder, "find_spec"):
                return None
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                break
        if spec is None or spec.origin in (None, "namespace"):
            return self.find_behind_dangling_link(name, sys.path if path is None else path) or spec
        copy = self.copies.find(spec.origin) if spec.has_location and isinstance(spec.origin, str) else None
        corrected = copy and spec_of(name, copy)
        if not corrected:
            return spec
        if corrected.submodule_search_locations:
            # A package may have more folders, as for its compiled modules.
            corrected.submodule_search_locations.extend(
                each for each in spec.submodule_search_locations or [] if each != os.path.dirname(spec.origin)
            )
        return corrected

    def find_behind_dangling_link(self, name: str, folders: "Sequence[str]") -> "ModuleSpec | None":
        """Some installs are links to the sources, which may have been deleted since."""
        for folder in (each for each in folders if isinstance(each, str)):
            stem = os.path.join(folder, name.rpartition(".")[2])
            package = stem + "/__init__.py"
            for link, source in ((stem, package), (package, package), (stem + ".py", stem + ".py")):
                copy = os.path.islink(link) and self.copies.find(source)
                if copy:
                    return spec_of(name, copy)
        return None

    def finder_for_entry(self, entry: str) -> "PathEntryFinderProtocol":
        """A path hook, for what joins sys.path later: the script's folder, or `sys.path.insert`."""
        copy = self.copies.find(entry) if isinstance(entry, str) else None
        if copy:
            for hook in (each for each in sys.path_hooks if each != self.finder_for_entry):
                try:
                    return hook(copy)
                except ImportError:
                    continue
        raise ImportError("not in the working tree")


def spec_of(name: str, path: str) -> "ModuleSpec | None":
    from importlib.util import spec_from_file_location

    return spec_from_file_location(name, path)


def pth_entries(folder: str) -> "Iterator[str]":
    """The folders that the .pth files of a site folder name, in the order in which `site` adds them."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".pth"))
    except OSError:
        return
    for name in names:
        try:
            with open(os.path.join(folder, name), "rb") as file:
                lines = os.fsdecode(file.read()).splitlines()
        except OSError:
            continue
        for line in lines:
            if line.strip() and not line.startswith(("#", "import ", "import\t")):
                yield os.path.abspath(os.path.join(folder, line.rstrip()))


def site_folders() -> "list[str]":
    return [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]


def editable_mappings() -> "list[dict[str, str]]":
    """The packages of each of setuptools' finders, with their paths."""
    names = [name for name in sys.modules if name.startswith("__editable__")]
    return [getattr(sys.modules[name], "MAPPING", {}) for name in names]


def installed_paths() -> "list[str]":
    """Where the editable installs lead."""
    installed = [entry for folder in site_folders() for entry in pth_entries(folder)]
    return installed + [path for mapping in editable_mappings() for path in mapping.values()]


def editable_projects() -> "Iterator[str]":
    """The folders that were installed as editable, whatever finder then leads to them."""
    for folder in (each for each in site_folders() if os.path.isdir(each)):
        for name in (each for each in os.listdir(folder) if each.endswith(".dist-info")):
            try:
                with open(os.path.join(folder, name, "direct_url.json"), "rb") as file:
                    text = os.fsdecode(file.read())
            except OSError:
                continue
            if '"editable":true' in text.replace(" ", "") and "file://" in text:
                first, *escaped = os.fsencode(text.split("file://")[1].split('"')[0]).split(b"%")
                yield os.fsdecode(first + b"".join(bytes([int(each[:2], 16)]) + each[2:] for each in escaped))


def with_installed_worktrees(pairs: "Mapping[str, str]") -> "dict[str, str]":
    """Drops the worktrees that nothing installs, since a script may add one to its path on purpose."""
    found = {tree: own for tree, own in pairs.items() if not tree.startswith("?")}
    if len(found) == len(pairs):
        return found
    innermost_first = sorted(pairs, key=lambda tree: len(tree.lstrip("?")), reverse=True)
    for path in map(os.path.realpath, installed_paths() + list(editable_projects())):
        tree = next((each for each in innermost_first if contains(each.lstrip("?"), path)), None)
        if tree is not None and not contains(os.path.realpath(sys.prefix), path):
            found[tree.lstrip("?")] = pairs[tree]
    return found


def with_installed_runs(folders: "Mapping[str, str]") -> "dict[str, str]":
    """Adds the other runs' folders that an editable install leads to, as after their `pip install -e .`."""
    installed = installed_paths()
    found = dict(folders)
    for tree, own in folders.items():
        for runs in (os.path.join(tree, "runs"), os.path.realpath(os.path.join(tree, "runs"))):
            for path in (each for each in installed if each.startswith(runs + "/")):
                other = os.path.join(runs, path[len(runs) + 1 :].split("/")[0])
                if not is_same_file(other, own):
                    found[other] = own
    return found


def restore_deleted_entries(copies: Copies) -> None:
    """`site` has left out the entries whose folders are gone."""
    for folder in site_folders():
        previous = folder
        for entry in pth_entries(folder):
            if entry not in sys.path and copies.find(entry):
                sys.path.insert(sys.path.index(previous) + 1, entry)
            if entry in sys.path:
                previous = entry


def redirect_setuptools_finders(copies: Copies) -> None:
    """These finders find nothing once their sources are gone, which would leave nothing to correct."""
    for mapping in editable_mappings():
        for package, path in list(mapping.items()):
            # A single module is listed without its ending.
            mapping[package] = copies.find(path) or (copies.find(path + ".py") or path + ".py")[:-3]


def restart_on_copy_of_script(copies: Copies) -> None:
    """Python opens its script without asking any hook, so it is started again with the copy's path."""
    arguments = getattr(sys, "argv", [""])
    copy = arguments[0] not in ("", "-", "-c", "-m") and copies.find(arguments[0])
    if not copy or not os.path.isfile(copy) or not os.access("/proc/self/cmdline", os.R_OK):
        return
    with open("/proc/self/cmdline", "rb") as file:
        command = os.fsdecode(file.read()).split("\0")[:-1]
    script = len(command) - len(arguments)
    if script > 0 and command[script] == arguments[0]:
        command[0], command[script] = sys.executable, copy
        os.execv(sys.executable, command)


def with_redirection(variables: "Mapping[Any, Any]", setting: str) -> "Mapping[Any, Any]":
    """Adds what a child needs to load this module."""
    named = {os.fsdecode(name): value for name, value in variables.items()}
    given = os.fsdecode(named.get("PYTHONPATH", ""))
    named["PYTHONPATH"] = OWN_FOLDER + ":" + given if given else OWN_FOLDER
    named.setdefault(VARIABLE, setting)
    return named


class SubprocessPatcher:
    """Makes `subprocess`, once it is imported, pass the redirection on to a child with other variables."""

    def __init__(self, setting: str) -> None:
        self.setting = setting

    def patch(self, module: "ModuleType") -> None:
        execute = getattr(getattr(module, "Popen", None), "_execute_child", None)
        names = execute.__code__.co_varnames if execute else ()
        if execute is None or "env" not in names:
            return
        position = names.index("env")

        def execute_child(*arguments: "Any", **options: "Any") -> "Any":
            given = list(arguments)
            if position < len(given):
                variables = os.environ if given[position] is None else given[position]
                first = str(variables.get("PYTHONPATH", "")).split(":")[0]
                if first != OWN_FOLDER or VARIABLE not in variables:
                    given[position] = with_redirection(variables, self.setting)
            return execute(*given, **options)

        module.Popen._execute_child = execute_child

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "subprocess":
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            execute(module)
            self.patch(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def install() -> None:
    setting = os.environ.get(VARIABLE, "")
    paths = [each.replace("%3A", ":").replace("%25", "%") for each in setting.split(":")]
    if not setting:
        return
    copies = Copies(with_installed_runs(with_installed_worktrees(dict(zip(paths[::2], paths[1::2])))))
    restart_on_copy_of_script(copies)
    restore_deleted_entries(copies)
    redirect_setuptools_finders(copies)
    sys.path[:] = [copies.find(entry) or entry for entry in sys.path]
    finder, patcher = Finder(copies), SubprocessPatcher(setting)
    sys.meta_path[:0] = [patcher, finder]
    sys.path_hooks.insert(0, finder.finder_for_entry)
    for entry in [each for each in sys.path_importer_cache if copies.find(each)]:
        del sys.path_importer_cache[entry]
    if "subprocess" in sys.modules:
        patcher.patch(sys.modules["subprocess"])
