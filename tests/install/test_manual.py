from support.jobs import ROOT


def test_the_manuals_project_is_the_one_that_check_install_builds():
    project = (ROOT / "tests/install/package/CMakeLists.txt").read_text()
    assert f"```cmake\n{project}```" in (ROOT / "docs/reference/building.md").read_text()
