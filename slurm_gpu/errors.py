"""The errors that a command shows as a message instead of a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the cause and, where known, the fix."""


class ConfigError(UserError):
    """The config file is missing or wrong."""


class SlurmError(UserError):
    """Slurm did not answer, or refused."""
