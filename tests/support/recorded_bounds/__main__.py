"""Records the summaries again."""

import json

from recorded_bounds import FILE, of_audit, of_eager, of_ops

cases = of_ops.CASES | of_audit.CASES | of_eager.CASES
lines = [f"{json.dumps(name)}: {json.dumps(summarise())}" for name, summarise in cases.items()]
FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
