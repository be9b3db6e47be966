"""The `vggd` command. Each module is one subcommand, and is imported only when it is chosen."""
