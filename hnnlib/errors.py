"""The errors that a user can cause and put right."""


class HnnlibError(Exception):
    """An error whose message is the whole story, so notebooks print it with no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


class SettingsError(HnnlibError, ValueError):
    """A setting is unknown, ill-typed, or at odds with another."""


class DataError(HnnlibError, ValueError):
    """A data set is unreadable, ambiguous or unfit for the run."""


class MissingDataError(DataError, FileNotFoundError):
    """A data set is not where it should be."""


class RecordError(HnnlibError, ValueError):
    """A run record, checkpoint or saved model is damaged or from a newer release."""


class DivergedError(HnnlibError, RuntimeError):
    """Results were asked of a run that diverged."""


class RunFailedError(HnnlibError, RuntimeError):
    """Results were asked of a grid's run that failed."""


class CaptureError(HnnlibError, RuntimeError):
    """A step could not be captured as a CUDA graph, and the process may not use the GPU again."""


class DataNote(UserWarning):
    """Something was left out of your data, or changed in it."""
