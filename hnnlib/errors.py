"""The errors that a user can cause and put right."""


class HnnlibError(Exception):
    """The base of hnnlib's errors.

    The message says what is wrong and how to put it right, so a notebook shows no traceback.
    """

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


class SettingsError(HnnlibError, ValueError):
    """A setting is unknown, has the wrong type, or conflicts with another setting."""


class DataError(HnnlibError, ValueError):
    """A data set cannot be read, can be read in several ways, or does not suit the run."""


class MissingDataError(DataError, FileNotFoundError):
    """The files of a data set or of a pretrained network were not found."""


class RecordError(HnnlibError, ValueError):
    """A run record, checkpoint or saved model is damaged or from a newer release."""


class DivergedError(HnnlibError, RuntimeError):
    """A run diverged, so it has no results to give."""


class RunFailedError(HnnlibError, RuntimeError):
    """A run of a grid failed, so it has no results to give."""


class CaptureError(HnnlibError, RuntimeError):
    """A step could not be captured as a CUDA graph. This process cannot use the GPU again."""


class DataNote(UserWarning):
    """A warning that something was left out of your data, or changed in it."""
