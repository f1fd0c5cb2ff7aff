"""What is shown to a person instead of a traceback."""

from gpuwhy.text import printable

COULD_NOT_RUN = 2  # the exit status after a UserError


def internal_error(error: BaseException) -> str:
    """One line on a bug of our own, with the place where it was raised."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = trace and f" in {trace.tb_frame.f_globals.get('__name__')}, line {trace.tb_lineno}"
    return f"internal error: {printable(repr(error), 120)}{place or ''}"


class UserError(Exception):
    """Bad input or an unusable environment. The message is one line that names the cause."""
