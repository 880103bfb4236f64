"""Coverage-guided fuzzing, outside CI: python tests/fuzz/run.py TARGET [libFuzzer's options]"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
with atheris.instrument_imports(include=["flar", "support", "dns", "h11", "jeepney"]):
    from support.parsers import SAMPLES

target = {each.__name__: each for each in SAMPLES}[sys.argv[1]]
corpus = Path(tempfile.mkdtemp(prefix="flar-corpus-"))
for number, sample in enumerate(SAMPLES[target]):
    (corpus / str(number)).write_bytes(sample)
limits = ["-timeout=5", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}/"]
atheris.Setup([sys.argv[0], str(corpus), *limits, *sys.argv[2:]], target)
atheris.Fuzz()
