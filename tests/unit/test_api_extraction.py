from kvcompat.migrate.history.extraction.release import extract_api

LAZY_PACKAGE = """
_import_structure = {"cache_utils": ["InTheTable"], "utils.dummy_pt_objects": ["StandIn"]}
try:
    check()
except Missing:
    _import_structure["utils.dummy_pt_objects"] = [name for name in dir(dummies)]
else:
    _import_structure["masking_utils"] = ["Assigned"]
    _import_structure["cache_utils"].extend(["Extended"])
    _import_structure["cache_utils"].append("Appended")
    _import_structure["cache_utils"] += ["Added"]
if TYPE_CHECKING:
    from .cache_utils import OnlyForTypeCheckers
"""
DEPRECATED_CLASS = """
def __getattr__(name):
    if name == "Old":
        class Old:
            def reset(self, hard=False): ...
        return Old
"""


def test_a_lazy_package_exports_what_its_table_lists(tmp_path):
    (tmp_path / "__init__.py").write_text(LAZY_PACKAGE)
    assert extract_api(tmp_path)[""] == {
        "": "module",
        "Assigned": "import masking_utils:Assigned",
        **{name: f"import cache_utils:{name}" for name in ("InTheTable", "Extended", "Appended", "Added")},
    }


def test_a_class_that_a_module_makes_on_demand_has_its_members(tmp_path):
    (tmp_path / "cache_utils.py").write_text(DEPRECATED_CLASS)
    assert extract_api(tmp_path)["cache_utils"] == {"": "module", "Old": "class", "Old.reset": "def hard="}


def test_a_listed_name_that_its_module_lacks_is_not_exported(tmp_path):
    (tmp_path / "__init__.py").write_text('_import_structure = {"cache_utils": ["Kept", "Removed"]}')
    (tmp_path / "cache_utils.py").write_text("class Kept: ...")
    assert extract_api(tmp_path)[""] == {"": "module", "Kept": "import cache_utils:Kept"}


def test_a_listed_submodule_is_exported(tmp_path):
    (tmp_path / "__init__.py").write_text('_import_structure = {"utils": ["logging"]}')
    (tmp_path / "utils").mkdir()
    for name in ("__init__", "logging"):
        (tmp_path / "utils" / f"{name}.py").touch()
    assert extract_api(tmp_path)[""] == {"": "module", "logging": "import utils:logging"}
