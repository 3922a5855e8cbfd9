"""What the command line does, for a student and for an instructor. cli.py is the way in."""

import sys

# nbformat imports jsonschema, which spends seconds on this optional package's grammars for IRIs.
# No notebook has one.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
