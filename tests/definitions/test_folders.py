"""Whatever lies in `workflows/` or `resources/` is read, or `validate` says that it is not."""

import os
import shutil
import subprocess

import pytest
from harness import ONWARD, resuming, step, until

ODD_THINGS = {
    "daily.yaml.txt": ("warning", "does not end in .yaml", lambda path: path.touch()),
    "deep/daily.json": ("warning", "does not end in .yaml", lambda path: path.touch()),
    "daily.yaml ": ("warning", "does not end in .yaml", lambda path: path.touch()),
    ".daily.yaml": ("warning", "starts with a dot", lambda path: path.touch()),
    ".old": ("warning", "starts with a dot", lambda path: path.mkdir()),
    "linked": ("warning", "a link to a folder", lambda path: path.symlink_to("..")),
    "lost": ("warning", "leads nowhere", lambda path: path.symlink_to("nothing")),
    "circle": ("warning", "leads nowhere", lambda path: path.symlink_to("circle")),
    "lost.yaml": ("error", "leads nowhere", lambda path: path.symlink_to("nothing")),
    "pipe.yaml": ("error", "not a plain file", os.mkfifo),
}
# Root reads everything, unless it gives that up.
BOUND_BY_MODES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)


def validate(project):
    command = [*BOUND_BY_MODES, *ONWARD, "validate"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("folder", ["workflows", "resources"])
@pytest.mark.parametrize("name", ODD_THINGS)
def test_what_is_not_read_is_named(project, folder, name):
    severity, said, make = ODD_THINGS[name]
    (path := project.folder / folder / name).parent.mkdir(parents=True)
    make(path)
    (problem,) = project.api.validate()
    assert (problem.file, problem.severity) == (f"{folder}/{name}", severity)
    assert said in problem.message


@pytest.mark.parametrize("folder", ["workflows", "resources"])
def test_an_empty_file_and_a_folder_that_is_none_are_named(project, folder):
    (path := project.folder / folder).symlink_to("nothing")
    assert [(p.file, "leads nowhere" in p.message) for p in project.api.validate()] == [
        (folder, True)
    ]
    path.unlink()
    project.write(f"{folder}/empty.yaml", "# nothing yet")
    assert [problem.message for problem in project.api.validate()] == ["the file is empty"]


def test_what_may_not_be_read_is_an_error(project):
    locked = ["workflows/a.yaml", "workflows/deep", "resources/a.yaml", "resources/deep"]
    for name in locked:
        project.write(name if name.endswith(".yaml") else f"{name}/b.yaml", "")
        (project.folder / name).chmod(0)
    code, said = validate(project)
    for name in locked:
        (project.folder / name).chmod(0o700)
        assert f"{name}:1: error: cannot be read: Permission denied" in said
    assert code == 2


def test_the_files_of_editors_and_of_git_need_no_warning(project):
    project.workflow(step("a"))
    for name in (".gitkeep", ".DS_Store", "._flow.yaml", ".#flow.yaml", ".flow.yaml.swp", ".git/x"):
        project.write(f"workflows/{name}", "")
    (project.folder / "workflows/alias.yaml").symlink_to("flow.yaml")
    assert project.api.validate() == []


def test_a_file_that_cannot_be_read_is_not_taken_for_an_edited_one(project):
    file = project.workflow(step("a", idempotent=True), recovery=resuming())
    project.crash_in("a")
    file.chmod(0)
    command, log = [*BOUND_BY_MODES, *ONWARD, "serve", "--port", "0"], project.folder / "log"
    with log.open("w") as out:
        server = subprocess.Popen(command, cwd=project.folder, stderr=out)
    until(lambda: "The decision on 'x' waits" in log.read_text(), "the decision to be put off")
    server.kill()
    server.wait()
    file.chmod(0o600)
    assert [execution.status for execution in project.api.recover()] == ["COMPLETED"]


@pytest.mark.parametrize("others", [0, 40])
def test_a_server_follows_a_volume_whose_links_are_swapped(project, others):
    folder = project.folder / "workflows"

    def publish(version):
        """As Kubernetes does with a ConfigMap."""
        for name in ("flow", *(f"w{number}" for number in range(others))):
            triggers = "[{schedule: '* * * * * *'}]" if name == "flow" else "[]"
            text = (
                f"{{name: {name}, triggers: {triggers}, steps: [{{id: {version}, run: ./step}}]}}"
            )
            project.write(f"workflows/..{version}/{name}.yaml", text)
            if not (folder / f"{name}.yaml").is_symlink():
                (folder / f"{name}.yaml").symlink_to(f"..data/{name}.yaml")
        (folder / "..data_tmp").symlink_to(f"..{version}")
        (folder / "..data_tmp").rename(folder / "..data")

    publish("a")
    assert project.api.validate() == []
    project.serve()
    project.wait_for("a", 3)
    publish("b")
    shutil.rmtree(folder / "..a")
    project.wait_for("b")
    assert project.api.audit(type="workflows.invalid") == []
