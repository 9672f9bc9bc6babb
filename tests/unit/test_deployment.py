"""The Jetson recipe, the systemd units and the scripts agree with each other."""

from testing.docs import DOCS_DIRECTORY

REPOSITORY_ROOT = DOCS_DIRECTORY.parent
CONSTRAINT_OPTION = "--constraint deploy/jetson-constraints.txt"


def test_recipe_upgrades_pip_installs_the_tested_versions_and_checks_the_gpu():
    recipe = (DOCS_DIRECTORY / "jetson.md").read_text().split("```")[1]
    assert recipe.index("--upgrade pip") < recipe.index(CONSTRAINT_OPTION)
    assert CONSTRAINT_OPTION in (REPOSITORY_ROOT / "scripts/test-jetson-python").read_text()
    assert "FEWVIEW_DEVICE=gpu" in recipe.splitlines()[-1]


def test_service_starts_after_the_gpu_driver_and_the_clock():
    lines = (REPOSITORY_ROOT / "deploy/fewview@.service").read_text().splitlines()
    earlier_units = {
        unit for line in lines if line.startswith("After=") for unit in line.removeprefix("After=").split()
    }
    assert earlier_units >= {"nv-load-display-modules.service", "fewview-clock.service"}
