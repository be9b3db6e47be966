"""vggd train"""

from vggd_ns.training.overrides import find_file, read_settings, shipped


def run(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        print(
            "usage: vggd train FILE [ns-train flags]\n\n"
            "Run ns-train with the settings in a YAML file. Flags override it; `vggd train FILE -h` lists them.\n"
            f"These files ship with the package, and go by name: {', '.join(shipped())}"
        )
        raise SystemExit(0 if {"-h", "--help"} & {*arguments} else 2)
    path = find_file(arguments[0])
    settings = read_settings(path)

    from vggd_ns.plugin.launch import configure, train  # nerfstudio takes ten seconds to import

    train(configure(settings, path, arguments[1:]))
