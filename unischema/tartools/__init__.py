"""What the tar commands do. Their arguments are parsed in `unischema.cli.tar`."""
