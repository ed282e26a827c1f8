"""Packages that add step types, as pip would leave them."""


def install(project, name, entries):
    info = f"site/{name}-1.0.dist-info"
    project.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = "".join(f"{type} = {target}\n" for type, target in entries.items())
    return project.write(f"{info}/entry_points.txt", f"[onward.steps]\n{lines}").parent
