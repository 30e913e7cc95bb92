"""What agents learn on."""


class EnvError(Exception):
    """An environment or a data set that cannot be used. The message names the cause."""
