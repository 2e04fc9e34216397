"""The kinds of label error."""

KINDS = ("missing", "wrong_class", "bad_box", "spurious")
MISSING, WRONG_CLASS, BAD_BOX, SPURIOUS = range(len(KINDS))
NO_ERROR = -1
